"""Words that any question may have, whatever its subject. A small corpus is too small to show that they are common."""

import re
from collections.abc import Collection

from contextengine.search.analyser import terms

_ENGLISH = """
    able actually after again all allow already also always another anyone anything around ask away back bad because
    before best better between big both bring call cannot come couldn day didn doesn don down during each else enough
    even ever every everything example explain far feel few find first get give go good got great happen help however
    information instead isn keep kind know last later less let like little long look lot made make many may maybe mean
    might more most much must need never new next no not nothing now off often okay old once one only other out over own
    people per possible put question quite really regarding right said same say see seem show since something sometimes
    soon still sure take tell thank thing think through time today tomorrow took try two under until up use used usually
    want way week well went whether within without won wonder work year yes yesterday yet
    afternoon bye cheers evening fine goodbye happy hello hey hi hmm mind minute moment morning nice night ok sorry
    understand weekend welcome worry
"""
_OTHERS = """
    aber als auch auf aus bei bin bis darf das dass dem den der des die dir du ein eine einem einen einer es für geht
    gibt habe haben hat ich ihr im ins ist kann können lange man mein meine meinen mich mir mit muss nach nicht noch
    oder sich sie sind soll um und viel viele vom von wann warum welche welcher wenn wer werden wie wir wird wo zu zum
    au aux avec ce ces combien comment dans de du elle en est et faire il je la le les ma mes mon ne nous ou par pas
    peut pour pourquoi puis qu quand que quel quelle qui se sont sur un une vous
    al como con cual cuando cuanto cuantos del donde el esta hay las lo los mi para por puede puedo quien su tengo una y
    che cosa da di dove gli non perche posso quanto sono com das dos em meu nao onde os qual um uma
    een het hoe ik mijn niet van voor waar wat zijn
    в вы где да для если есть же за и из или к как какая какие какой когда кто ли меня мне можно мы на не нужно о от по
    почему с сколько у что чтобы это я
    什么 怎么 怎样 如何 哪里 哪些 可以 需要 多少 是否 为什么 时间 请问
"""
_FOREIGN = frozenset(terms(_OTHERS))
_EVERYDAY = _FOREIGN | frozenset(terms(_ENGLISH))
# Japanese writes its grammar in hiragana, and one character of katakana or Thai is only a letter.
_FRAGMENT = re.compile(".?[\u3040-\u309f].?|[\u30a0-\u30ff\u0e00-\u0e7f]")
_UNSPACED = re.compile("[\u0e00-\u0e7f\u3040-\U0002fa1f]")


def is_everyday(term: str) -> bool:
    return term in _EVERYDAY or _FRAGMENT.fullmatch(term) is not None


def significance(term: str) -> float:
    """1 for a word that may name a subject. A script without spaces gives several terms for each word."""
    weight = 0.15 if is_everyday(term) else 1
    return weight * len(term) / 4 if _UNSPACED.match(term) else weight


def is_foreign(words: Collection[str]) -> bool:
    """Whether the terms seem not to be English: most are in another script, or many are another language's grammar."""
    in_script, grammar = sum(not word.isascii() for word in words), len(_FOREIGN.intersection(words))
    return 2 * in_script >= len(words) or (grammar > 1 and 5 * grammar >= len(words))
