"""Scales in words, such as "strongly disagree" to "strongly agree", and answers that are none.

A scale is a list of rungs from the lowest to the highest, each a pattern for its usual wordings in
English, German, French, Spanish, Portuguese, Italian and Dutch, in lower case without accents.
"""

import re
import unicodedata
from collections.abc import Hashable, Sequence

_FEWEST_RUNGS = 3
_NUMBERING = re.compile(r"^\(?\d+\)?\s*[-=.:)]?\s+|\s*\(\d+\)$")
_NO_ANSWER = re.compile(
    r"(i )?(don ?t|do not|doesn ?t) know.*|dk( na)?|not sure|unsure|no opinion|can ?t say|unknown"
    r"|refused?|declined?( to \w+)?|prefer not to \w+|no (answer|response)|not (answered|asked"
    r"|applicable|stated)|does not apply|n a|skipped|missing|weiss nicht|keine angabe|k a"
    r"|(je )?ne (sai[st]|se prononce) pas|nsp|sans (avis|opinion)|no (se|sabe|contesta).*|ns nc"
    r"|nao (sei|sabe|respondeu)|non (so|sa|risponde)|weet (ik )?niet|geen mening"
)

_UTMOST = (
    "extremely|completely|totally|entirely|fully|absolutely|definitely|very strongly|ausserst"
    "|vollig|voll und ganz|voll|uberhaupt|gar|tout a fait|extremement|totalement|completement"
    "|totalmente|completamente|extremadamente|del tutto|per niente|helemaal|volledig"
)
_VERY = "very|strongly|highly|sehr|stark|tres|fortement|muy|muito|molto|zeer|erg|sterk"
_MOSTLY = "mostly|quite|fairly|moderately|ziemlich|assez|bastante|abbastanza"
_SOMEWHAT = (
    "somewhat|tend to|rather|partly|partially|eher|plutot|algo|parcialmente|eerder|enigszins"
)
_SLIGHTLY = "slightly|mildly|a little|a bit|etwas|un peu|un poco|een beetje"
_MIDDLE = (
    "neutral|neutre|neutro|neutrale|neutraal|undecided|uncertain|indifferent|indiferente|indeciso"
    "|unentschieden|(neither|ni|nem|ne|weder|noch|niet) .*(nor|or|ni|nem|ne|noch|niet)( .+)?"
    "|neither|teils teils|mixed|ok|okay|average|fair|so so|(about )?the same|same|no change"
    "|unchanged"
)
_POLES = (
    (
        "disagree|stimme nicht zu|lehne ab|trifft nicht zu|pas d accord|en desaccord|en desacuerdo"
        "|discordo|in disaccordo|disaccordo|(mee )?oneens",
        "agree|stimme zu|trifft zu|d accord|de acuerdo|concordo|(mee )?eens",
    ),
    (
        "dissatisfied|unsatisfied|unzufrieden|insatisfaite?|insatisfech[oa]|insatisfeit[oa]"
        "|insoddisfatt[oa]|ontevreden",
        "satisfied|zufrieden|satisfaite?|satisfech[oa]|satisfeit[oa]|soddisfatt[oa]|tevreden",
    ),
    ("bad|poor|schlecht|mauvaise?|mal[oa]?|ruim|slecht", "good|gut|bon|buen[oa]|bom|goed"),
    ("worse", "better"),
    ("difficult|hard|schwer|schwierig|difficile|dificil", "easy|leicht|einfach|facile|facil"),
    ("negative", "positive"),
    ("oppose", "support|favou?r"),
    ("dislike", "like"),
    ("unwahrscheinlich|improbable", "wahrscheinlich|probable"),
    ("unwichtig", "wichtig"),
)
_LADDERS = (
    (
        "never|none of the time|not at all|nie|niemals|jamais|nunca|mai|nooit",
        "(almost|hardly) n?ever|very (rarely|seldom)|fast nie|sehr selten|presque jamais|casi nunca"
        "|quase nunca|quasi mai|bijna nooit",
        "rarely|seldom|a little of the time|selten|rarement|rara vez|raramente|pocas veces|zelden",
        "occasionally|once in a while|several days|gelegentlich|occasionnellement|ocasionalmente",
        "sometimes|some of the time|manchmal|parfois|quelquefois|(a|algunas) veces|as vezes"
        "|a volte|qualche volta|soms",
        "about half (of )?the time|fairly often|regularly|regelmatig",
        "often|frequently|more than half the days|oft|haufig|souvent|a menudo|frecuentemente"
        "|con frecuencia|frequentemente|spesso|vaak",
        "very (often|frequently)|sehr (oft|haufig)|tres souvent|muy a menudo|molto spesso"
        "|heel vaak",
        "usually|mostly|most of the time|meistens|meestal",
        "(almost|nearly) (always|every day)|fast immer|presque toujours|casi siempre"
        "|quas[ei] sempre",
        "always|all (of )?the time|immer|toujours|siempre|sempre|altijd",
    ),
    (
        "never|nie|jamais|nunca",
        "rarely|seldom|less often|less than (once a year|yearly)",
        "yearly|annually|once a year|jahrlich",
        "(a few|several) times a year|quarterly|less than (monthly|once a month)",
        "monthly|once a month|every month|monatlich",
        "(a few|several) times a month|fortnightly|less than once a week",
        "weekly|once a week|every week|wochentlich",
        "(a few|several) times a week|twice a week|more than once a week",
        "almost (daily|every day)|most days",
        "daily|once a day|every day|taglich",
        "(a few|several) times a day|more than once a day|hourly",
    ),
    (
        "terrible|awful|very (poor|bad)|sehr schlecht|ungenugend|tres mauvaise?|muy mal[oa]?",
        "poor|bad|schlecht|mangelhaft|mauvaise?|mal[oa]?",
        "below average|ausreichend",
        "fair|regular|passable|befriedigend",
        "average|ok|okay|neutral|satisfactory|mittel|moyen(ne)?",
        "above average",
        "good|gut|bon(ne)?|buen[oa]",
        "very good|sehr gut|tres bon(ne)?|muy buen[oa]",
        "excellent|ausgezeichnet|excell?ente",
        "outstanding",
    ),
    (
        "none|no|absent|keine?",
        "very (low|mild)|minimal|sehr (niedrig|gering)|tres faible|muy baj[oa]",
        "low|mild|slight|niedrig|gering|leicht|faible|leger|baj[oa]|leve|laag",
        "medium|moderate|mid|middle|mittel|moyen(ne)?|modere|medi[oa]|moderad[oa]|gemiddeld",
        "high|severe|hoch|schwer|elevee?|alt[oa]|grave|sever[oa]|hoog",
        "very (high|severe)|sehr (hoch|schwer)|tres elevee?|muy alt[oa]",
        "extreme|critical",
    ),
)
_DEGREES = (
    "not at all|not",
    "not (very|too|so|really)|(very )?little",
    "slightly|a little( bit)?",
    "somewhat|some",
    "moderately|a moderate amount",
    "fairly|pretty",
    "quite( a (bit|lot))?",
    "",
    "very( much)?|a lot",
    "extremely|completely|a great deal",
)
"""Of any one quality: "not at all useful", "very useful"."""


def in_order(labels: Sequence[Hashable]) -> tuple[list[Hashable], list[Hashable]] | None:
    """If the labels are those of a usual scale: its levels from the lowest, and the non-answers."""
    if len(labels) > 16 or not all(isinstance(label, str) for label in labels):
        return None
    words = {label: _plain(str(label)) for label in labels}
    others = [label for label, own in words.items() if _NO_ANSWER.fullmatch(own)]
    words = {label: own for label, own in words.items() if label not in others}
    if len(words) < _FEWEST_RUNGS or not all(words.values()):
        return None
    qualities = {re.escape(own.split()[-1]) for own in words.values()}
    for ranking in (*_POLES, *((f"(un|in|im|dis|not ){own}", own) for own in sorted(qualities))):
        if levels := _ranked(words, [_bipolar_rank(own, *ranking) for own in words.values()]):
            return levels, others
    degrees = (
        [f"({degree}) ?({own})?" if degree else own for degree in _DEGREES]
        for own in sorted(qualities)
    )
    for rungs in (*_LADDERS, *degrees):
        if levels := _ranked(words, [_rung(own, tuple(rungs)) for own in words.values()]):
            return levels, others
    return None


def _ranked(words: dict[Hashable, str], ranks: list[int | None]) -> list[Hashable]:
    """Empty unless every label has a rank of its own."""
    by_rank = {rank: label for rank, label in zip(ranks, words, strict=True) if rank is not None}
    return [by_rank[rank] for rank in sorted(by_rank)] if len(by_rank) == len(words) else []


def _rung(words: str, rungs: tuple[str, ...]) -> int | None:
    return next((at for at, rung in enumerate(rungs) if re.fullmatch(rung, words)), None)


def _bipolar_rank(words: str, negative: str, positive: str) -> int | None:
    """Zero in the middle, and further out the stronger the adverb, wherever that stands."""
    if re.fullmatch(_MIDDLE, words):
        return 0
    strength, rest = _strength(words)
    if re.fullmatch(negative, rest):
        return -strength
    return strength if re.fullmatch(positive, rest) else None


def _strength(words: str) -> tuple[int, str]:
    adverbs = {6: f"{_UTMOST}|du tout", 5: f"{_VERY}|much", 3: _MOSTLY, 2: _SOMEWHAT, 1: _SLIGHTLY}
    for strength, adverb in adverbs.items():
        rest, found = re.subn(rf"\b({adverb})\b", "", words, count=1)
        if found:
            return strength, " ".join(rest.split())
    return 4, words


def _plain(label: str) -> str:
    letters = unicodedata.normalize("NFKD", _NUMBERING.sub("", label.strip()).casefold())
    bare = "".join(letter for letter in letters if not unicodedata.combining(letter))
    return re.sub(r"[\W_]+", " ", bare).strip()
