"""Words that any question may have, whatever its subject. A small corpus is too small to show that they are common."""

import re
from collections.abc import Sequence

from contextengine.search.analyser import STOP_WORDS, terms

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
    advance advice advise anybody anywhere apologies apologise apologize appreciate basically bit bother briefly check
    clarify clue confirm curious dear describe detail everybody everyone exactly excuse folks forgive glad gonna gotta
    grateful guess guys hint hiya honestly hope idea info kindly lol love madam nobody oh oops perhaps pls plz quick
    quickly rather reckon remind simply sincerely sir somebody someone somewhere summarise summarize summary suppose thx
    trouble typically um umm wanna wish yeah yo
"""
# The grammar and the courtesies of other languages, a few lines for each.
_OTHERS = """
    aber als am auch auf aus bei bin bis da darf das dass dem den der des die dir du ein eine einem einen einer es für
    geht gibt habe haben hat hätte ich ihr im ins ist kann können könnten lange man mein meine meinen mich mir mit muss
    nach nicht noch oder sich sie sind soll um und viel viele vom von wann warum welche welcher wenn wer werden wie wir
    wird wo zu zum bitte danke entschuldigung frage grüße guten tag hallo sagen tschüss wissen
    au aux avec ce ces combien comment dans de du elle en est et faire il je la le les ma mes moi mon ne nous ou par pas
    peut peux pour pourquoi pourriez puis qu quand que quel quelle qui se sont sur un une vous
    beaucoup bonjour bonsoir dire excusez merci plaît revoir salut savoir voudrais
    al como con cual cuando cuanto cuantos del donde el esta hay las lo los mi para por puede puedo quien sobre su tengo
    una y buenas buenos días decirme favor gracias hola muchas perdona podrías pregunta quisiera saber
    che cosa di dove gli mia mio non perche posso quanto sono buongiorno ciao dirmi grazie sapere scusa vorrei
    com das dos em meu minha nao onde os qual um uma gostaria obrigada obrigado olá
    een het hoe ik mijn niet van voor waar wat zijn alstublieft bedankt graag
    att det er ett hur hva hvad hvor hvordan ikke inte jag jeg kan och og på som vad är hej tack tak takk
    co czy dla gdzie ile jak jaka jaki jakie jest kde kdo kdy kiedy kolik kto mogę na nie od się są w
    dobry děkuji dziękuję prosím proszę
    acaba bir bu hangi için ile kaç kadar mı mu nasıl nedir nerede ve lütfen merhaba teşekkürler
    ada apa bagaimana berapa bisa dan ini itu saya untuk yang
    в вы где да для если есть же за и из или к как какая какие какова какой когда кто ли меня мне можно мы на не нужно о
    от по почему про с сколько у что чтобы это я вопрос добрый здравствуйте подскажите пожалуйста привет спасибо узнать
    або де чи що як яка який скільки дякую
    أن أين إلى على عن في كم كيف ما متى من هل هو هي شكرا مرحبا
    और का कब की के को क्या कैसे में से है हैं धन्यवाद नमस्ते
    什么 怎么 怎样 如何 哪里 哪些 可以 需要 多少 是否 为什么 时间 请问 你好 您好 谢谢 麻烦 一下 不好意思 打扰 知道 告诉
    的 了 吗 呢 吧 啊 我 想 在 有 还 这 那 个 和 能 会 質問 願
    안녕하세요 감사합니다 알려주세요 얼마나 어떻게 언제 어디 무엇 있나요 은 는 이 가 을 를 에 의
"""
_FOREIGN = frozenset(terms(_OTHERS))
_EVERYDAY = frozenset(terms(_ENGLISH))
# Japanese writes its grammar in hiragana, and one character of katakana or Thai is only a letter.
_FRAGMENT = re.compile(".?[\u3040-\u309f].?|[\u30a0-\u30ff\u0e00-\u0e7f]")
_WORD = re.compile(r"\w{2,}")


def subject_terms(words: Sequence[str], *, foreign: bool) -> set[str]:
    """Those that may name a subject. In English, "comment" and "hat" are among them."""
    everyday = _EVERYDAY | _FOREIGN if foreign else _EVERYDAY
    return {word for word in words if word not in everyday and not _FRAGMENT.fullmatch(word)}


def is_foreign(text: str, words: Sequence[str]) -> bool:
    """Whether it seems not to be English: most of its terms are in another script, or many are another's grammar."""
    if 2 * sum(not word.isascii() for word in words) >= len(words):
        return True
    signs = len(_FOREIGN.intersection(words)) + any(letter.isalpha() and not letter.isascii() for letter in text)
    english = len(STOP_WORDS.intersection(_WORD.findall(text.lower())))
    return signs > max(english, 1) and 5 * signs >= len(set(words))
