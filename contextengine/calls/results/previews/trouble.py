"""How strongly a line reports a failure."""

import re

WARNS, MENTIONS, REPORTS = 1, 2, 3

# A word that stands by itself, and not inside a path, a flag or a name.
_ALONE = r"(?<![\w/\\.=-])(?:{})(?![\w/\\-]|\.\w)"
_REPORT = re.compile(
    _ALONE.format("ERROR|FATAL|CRITICAL|PANIC|SEVERE|FAIL|FAILED|FAILURE|ERR!|not ok")
    + "|"
    + _ALONE.format(r"(?i:error|fatal|panic|exception)(?=(?: ?[\[(]?[A-Z]+\d+[\])]?)?[:\]]|\W*$)")
    + r"|[a-z](?:Error|Exception|Failure)(?=:|\s*$)|^E {2,}|^\s*[✕✗✘✖×●❌]|Traceback \(most recent"
    + r"|(?i:exit(?:ed with)? (?:code|status):? *[1-9]|segmentation fault|out of memory|panicked at"
    + r"|(?<![\w.])[1-9]\d* (?:\w+ )?(?:failed|failing|failures?|errors?)\b)"
)
_MENTION = re.compile(
    _ALONE.format(
        "(?i:errors?|exceptions?|fail(?:s|ed|ing|ures?)?|fatal|denied|refused|rejected|timed out|abort(?:ed|ing)?"
        "|crash(?:ed)?|killed|corrupt(?:ed)?|cannot|could not|unable to|not found|no such|(?:un)?expected|invalid"
        "|undefined|unresolved|mismatch(?:ed)?|assert(?:ion)?|conflicts?|vulnerab\\w+|violations?)"
    )
    + "|错误|失败|エラー|오류"
)
_WARNING = re.compile(r"(?i)warn|deprecat")
_ALL_IS_WELL = re.compile(
    r"\b(?:PASS(?:ED)?|SKIPPED|XFAIL)\b|\.\.\. (?:ok|ignored|skipped|expected failure)|^\s*(?:[✓✔√]|ok\b)"
)
_NONE_FAILED = re.compile(r"(?i)\b(?:0|no) (?:failed|failures?|errors?)\b|\b(?:failed|failures|errors)\W{1,3}0\b")
# Most lines have none of these, and the patterns above are slow.
_MAY_BE_TROUBLE = re.compile(
    r"err|exce|fail|fatal|critical|panic|severe|not |no such|denied|refused|rejected|timed|abort|crash|killed|corrupt"
    r"|unable|expected|invalid|undefined|unresolved|mismatch|assert|conflict|vulnerab|violation|traceback|exit|segm"
    r"|memory|warn|deprecat|^e  |[^\x00-\x7f]"
)


def trouble(line: str) -> tuple[int, int]:
    """The line's level, or 0 if it reports none; and where it says so."""
    if not _MAY_BE_TROUBLE.search(line.lower()):
        return 0, 0
    line = _NONE_FAILED.sub(lambda found: " " * len(found[0]), line)
    if found := _REPORT.search(line):
        return REPORTS, found.start()
    if _ALL_IS_WELL.search(line):
        return 0, 0
    if found := _WARNING.search(line):
        return WARNS, found.start()
    found = _MENTION.search(line)
    return (MENTIONS, found.start()) if found else (0, 0)
