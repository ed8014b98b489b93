"""The inner loops of CTC prefix beam search, on arrays of records.

A prefix is a text so far together with its last token, so every way to cut a text into pieces adds
to one score. Texts and n-grams are told apart by 64-bit hashes. The n-gram model is not here:
`advance` stops where it needs scores that the memo lacks, for its caller to fill them in.
"""

import math
from typing import Any

import numpy as np
from numba import njit

# Numba freezes globals into its cache and watches only this file, so they are all defined here.
BLANK = 0
UNKNOWN = 0  # the word id
OUTSIDE, ROOT = range(2)  # lexicon nodes: no known word starts so; nothing is spelt yet
BETWEEN_WORDS = 1  # the state of the hot words' automaton where a text starts
NO_LINK = -1
CONTEXT_WORDS = 5
_SPACE = 32
_LM_FLOOR = -30.0  # for a word: LMs of closed vocabulary give unknown ones 10 ** -100

RULES = np.dtype(
    [
        ("lm_weight", "f8"),
        ("word_bonus", "f8"),
        ("letter_cost", "f8"),
        ("prepaid", "f8"),  # how much of an unknown word's letter costs <unk> already includes
        ("hot_word_bonus", "f8"),
        ("beam_margin", "f8"),
        ("context_words", "i8"),  # 0 without an LM
    ]
)
# Where a piece's letters lie in the array of all of them.
PIECE = np.dtype([("start", "i4"), ("end", "i4"), ("starts_word", "?")], align=True)
# A token that a frame offers. Each frame's are sorted, best first, and padded with -inf.
OFFER = np.dtype([("token", "i4"), ("log_prob", "f4")])
# A token that another has followed. Links lie in a ring, and are numbered as if it never wrapped.
_TIMED_TOKEN = [("token", "i4"), ("start", "i4"), ("end", "i4"), ("peak", "f4")]
LINK = np.dtype([*_TIMED_TOKEN, ("link", "i8")])
PREFIX = np.dtype(
    [
        *_TIMED_TOKEN,  # the last token
        ("link", "i8"),  # the token before it
        ("anchor", "i8"),  # `link` as it was when the caller last marked it
        ("text", "i8"),
        ("blank", "f8"),  # the log-probability of the alignments that end in a blank
        ("sounding", "f8"),  # of those that end in the last token
        ("acoustic", "f8"),  # of both
        ("lm", "f8"),  # of the finished words
        ("fusion", "f8"),  # all that the finished words add to the score
        ("score", "f8"),  # with an estimate for the unfinished word
        ("word_lm", "f8"),  # of the unfinished word, were it to end here; NaN until needed
        ("node", "i4"),  # the unfinished word in the lexicon
        ("letters", "i4"),
        ("hot", "i4"),  # the state of the hot words' automaton
        ("context", "i4", (CONTEXT_WORDS,)),  # the latest finished words, oldest first
    ],
    align=True,
)
# A prefix of the next frame, before it is known to survive.
_CANDIDATE = np.dtype(
    [
        ("text", "i8"),
        ("blank", "f8"),
        ("sounding", "f8"),
        ("acoustic", "f8"),
        ("strongest", "f8"),  # the largest contribution, whose history and times it takes
        ("source", "i4"),  # the prefix that made that contribution
        ("offer", "i4"),  # and the offer that it took
        ("token", "i4"),
        ("node", "i4"),
        ("letters", "i4"),
        ("hot", "i4"),
        ("earned", "i4"),  # the letters of the hot words that the offer completed
        ("grew", "?"),  # whether that offer added a token
    ],
    align=True,
)

# Without wrappers and reference counts, the helpers compile and run faster.
_BARE: dict[str, Any] = {"no_cpython_wrapper": True, "no_cfunc_wrapper": True, "_nrt": False}
_helper = njit(forceinline=True, **_BARE)


@njit(cache=True, nogil=True)
def shortlist(log_probs: np.ndarray, first_text: int, margin: float, offers: np.ndarray) -> None:
    """Fill OFFER [frames, width] from [frames, vocabulary]: the blank and text tokens only."""
    width = offers.shape[1]
    for frame in range(len(log_probs)):
        row, best = log_probs[frame], offers[frame]
        for place in range(width):
            best[place].log_prob = -math.inf
        floor = -math.inf
        for token in range(len(row)):
            if row[token] > floor and (token == BLANK or token >= first_text):
                place = width - 1
                while place > 0 and best[place - 1].log_prob < row[token]:
                    best[place] = best[place - 1]
                    place -= 1
                best[place].token, best[place].log_prob = token, row[token]
                floor = max(best[0].log_prob - margin, best[width - 1].log_prob)
        for place in range(1, width):
            if best[place].log_prob <= best[0].log_prob - margin:
                best[place].log_prob = -math.inf


@njit(cache=True, nogil=True)
def advance(
    offers: np.ndarray,
    frame: int,
    prefixes: np.ndarray,
    live: int,
    links: np.ndarray,
    linked: int,
    questions: np.ndarray,
    settings: np.ndarray,
    pieces: np.ndarray,
    letters: np.ndarray,
    folded_pieces: np.ndarray,
    folded_letters: np.ndarray,
    automaton: np.ndarray,
    lexicon: np.ndarray,
    memo: np.ndarray,
) -> tuple[int, int, int, int]:
    """Move the first `live` of PREFIX [beam], best first, through OFFER [frames, width].

    `frame` numbers the first frame, and `linked` counts the links ever made. Returns the frames
    done, the new `live` and `linked`, and how many rows of `questions` need answers before the
    next frame. Each row is the index of a prefix whose `word_lm` to set, its word and its context.
    """
    rules = settings[0]
    most = len(prefixes) * (offers.shape[1] + 1)
    candidates = np.empty(most, _CANDIDATE)
    slots = np.empty(4 * most, np.int32)
    ranking = np.empty(len(prefixes), np.int32)
    scores = np.empty(len(prefixes), np.float64)
    previous = np.empty(len(prefixes), PREFIX)
    for done in range(len(offers)):
        offered = offers[done]
        width = 0
        while width < len(offered) and offered[width].log_prob > -math.inf:
            width += 1
        if width == 0:  # a frame of NaN
            continue
        offered = offered[:width]
        if width == 1 and offered[0].token == BLANK:
            _pass_blank(prefixes[:live], offered[0].log_prob)
            continue
        asked = _recall(prefixes[:live], offered, questions, rules, pieces, lexicon, memo)
        if asked:
            return done, live, linked, asked
        for i in range(live):
            previous[i] = prefixes[i]
        found = _expand(
            previous[:live], offered, candidates, slots, rules, pieces, letters, lexicon
        )
        for i in range(found):
            source = previous[candidates[i].source]
            _match(candidates[i], source, folded_pieces, folded_letters, automaton)
        live = _rank(
            candidates[:found], previous, ranking, scores, rules, pieces, lexicon, automaton
        )
        for i in range(live):
            candidate = candidates[ranking[i]]
            prefixes[i] = previous[candidate.source]
            if candidate.grew:
                _link(prefixes[i], links, linked)
                _grow(prefixes[i], candidate, frame + done, rules, pieces, lexicon)
                linked += 1
            _update(prefixes[i], candidate, offered[candidate.offer], frame + done, scores[i])
    return len(offers), live, linked, 0


@njit(cache=True)
def trace(links: np.ndarray, link: int, stop: int) -> np.ndarray:
    """The places in the ring of the links after `stop` and up to `link`, oldest first."""
    length, at = 0, link
    while at != stop:
        length, at = length + 1, links[at % len(links)].link
    places = np.empty(length, np.int64)
    for i in range(length - 1, -1, -1):
        places[i] = link % len(links)
        link = links[places[i]].link
    return places


@_helper
def _pass_blank(prefixes: np.ndarray, log_prob: float) -> None:
    """Most frames offer only the blank, which changes no text and no rank."""
    for i in range(len(prefixes)):
        prefix = prefixes[i]
        prefix.acoustic += log_prob
        prefix.score += log_prob
        prefix.blank, prefix.sounding = prefix.acoustic, -math.inf


@_helper
def _recall(
    prefixes: np.ndarray,
    offered: np.ndarray,
    questions: np.ndarray,
    rules: Any,
    pieces: np.ndarray,
    lexicon: np.ndarray,
    memo: np.ndarray,
) -> int:
    """Find `word_lm` for the words that this frame may end. Returns how many are not in `memo`."""
    opener = 0
    while opener < len(offered) and not pieces[offered[opener].token].starts_word:
        opener += 1
    if opener == len(offered) or rules.context_words == 0:
        return 0
    asked = 0
    for i in range(len(prefixes)):
        prefix = prefixes[i]
        if prefix.letters == 0 or not _within_margin(prefixes, i, offered, opener, rules):
            continue
        word = lexicon[prefix.node].word
        key = _mix(0, word)
        for j in range(rules.context_words):
            key = _mix(key, prefix.context[j])
        entry = memo[key & (len(memo) - 1)]
        known = entry.log_prob
        if not math.isnan(prefix.word_lm):
            entry.key, entry.log_prob = _seal(key, prefix.word_lm), prefix.word_lm
        elif entry.key == _seal(key, known):
            prefix.word_lm = known
        else:
            questions[asked, 0], questions[asked, 1] = i, word
            for j in range(rules.context_words):
                questions[asked, 2 + j] = prefix.context[j]
            asked += 1
    return asked


@_helper
def _seal(key: int, log_prob: float) -> Any:
    """Threads share the memo without a lock: an entry that two of them wrote fits neither key."""
    return key ^ np.float64(log_prob).view(np.int64)


@_helper
def _expand(
    prefixes: np.ndarray,
    offered: np.ndarray,
    candidates: np.ndarray,
    slots: np.ndarray,
    rules: Any,
    pieces: np.ndarray,
    letters: np.ndarray,
    lexicon: np.ndarray,
) -> int:
    """The CTC recursion: give each prefix each offer. Returns the number of candidates."""
    size = 2
    while size < 2 * len(prefixes) * (len(offered) + 1):
        size *= 2
    slots = slots[:size]  # a hash table of candidates
    for slot in range(size):
        slots[slot] = -1
    found = 0
    for i in range(len(prefixes)):
        prefix = prefixes[i]
        for j in range(len(offered)):
            if not _within_margin(prefixes, i, offered, j, rules):
                break
            token = offered[j].token
            for grew in (False, True):
                mass = _mass_before(prefix, token, grew) + offered[j].log_prob
                if mass == -math.inf:
                    continue
                new = candidates[found]
                new.text, new.token = prefix.text, prefix.token
                new.node, new.letters = prefix.node, prefix.letters
                if grew:
                    new.token = token
                    _spell(new, pieces[token], letters, lexicon)
                index = _find_or_add(candidates, found, slots)
                found += index == found
                _contribute(candidates[index], mass, token, i, j, grew)
    return found


@_helper
def _mass_before(prefix: Any, token: int, grew: bool) -> float:
    """Of the alignments that `token` makes one token longer, or of those that it does not."""
    if token == BLANK:
        return -math.inf if grew else prefix.acoustic
    if token == prefix.token:
        return prefix.blank if grew else prefix.sounding
    return prefix.acoustic if grew else -math.inf


@_helper
def _spell(candidate: Any, piece: Any, letters: np.ndarray, lexicon: np.ndarray) -> None:
    if piece.starts_word and candidate.letters:
        candidate.text = _mix(candidate.text, _SPACE)
        candidate.node, candidate.letters = ROOT, 0
    for i in range(piece.start, piece.end):
        candidate.text = _mix(candidate.text, letters[i])
        parent = lexicon[candidate.node]
        candidate.node = OUTSIDE
        for child in range(parent.first_child, parent.first_child + parent.children):
            if lexicon[child].letter == letters[i]:
                candidate.node = child
                break
    candidate.letters += piece.end - piece.start


@_helper
def _find_or_add(candidates: np.ndarray, index: int, slots: np.ndarray) -> int:
    """The index of an earlier candidate that equals the one at `index`, or else `index`."""
    new = candidates[index]
    slot = _mix(new.text, new.token) & (len(slots) - 1)
    while slots[slot] >= 0:
        other = candidates[slots[slot]]
        if other.text == new.text and other.token == new.token:
            return slots[slot]
        slot = (slot + 1) & (len(slots) - 1)
    slots[slot] = index
    new.blank = new.sounding = new.strongest = -math.inf
    return index


@_helper
def _contribute(
    candidate: Any, mass: float, token: int, source: int, offer: int, grew: bool
) -> None:
    if token == BLANK:
        candidate.blank = mass
    else:
        candidate.sounding = _log_add(candidate.sounding, mass)
    if mass > candidate.strongest:
        candidate.strongest, candidate.source = mass, source
        candidate.offer, candidate.grew = offer, grew


@_helper
def _match(
    candidate: Any, source: Any, pieces: np.ndarray, letters: np.ndarray, automaton: np.ndarray
) -> None:
    """Follow the hot words through the token that a candidate added."""
    candidate.hot, candidate.earned = source.hot, 0
    if candidate.grew and automaton[BETWEEN_WORDS].children:
        piece = pieces[candidate.token]
        if _ends_word(source, piece):
            candidate.hot = _follow(automaton, candidate.hot, _SPACE)
            candidate.earned = automaton[candidate.hot].earned
        for i in range(piece.start, piece.end):
            candidate.hot = _follow(automaton, candidate.hot, letters[i])


@_helper
def _follow(automaton: np.ndarray, state: int, letter: int) -> int:
    while True:
        first = automaton[state].first_child
        for child in range(first, first + automaton[state].children):
            if automaton[child].letter == letter:
                return child
        if state == 0:
            return 0
        state = automaton[state].fallback


@_helper
def _rank(
    candidates: np.ndarray,
    sources: np.ndarray,
    ranking: np.ndarray,
    scores: np.ndarray,
    rules: Any,
    pieces: np.ndarray,
    lexicon: np.ndarray,
    automaton: np.ndarray,
) -> int:
    """Fill `ranking` and `scores` with the best candidates, best first. Returns how many."""
    kept = 0
    for i in range(len(candidates)):
        candidate = candidates[i]
        source = sources[candidate.source]
        candidate.acoustic = _log_add(candidate.blank, candidate.sounding)
        score = candidate.acoustic + source.fusion + _estimate(candidate, rules, lexicon)
        score += rules.hot_word_bonus * (candidate.earned + automaton[candidate.hot].advance)
        if candidate.grew and _ends_word(source, pieces[candidate.token]):
            score += _word_score(source, rules, lexicon)
        if kept == len(ranking) and score <= scores[kept - 1]:
            continue
        kept += kept < len(ranking)
        place = kept - 1
        while place > 0 and scores[place - 1] < score:
            ranking[place], scores[place] = ranking[place - 1], scores[place - 1]
            place -= 1
        ranking[place], scores[place] = i, score
    return kept


@_helper
def _estimate(candidate: Any, rules: Any, lexicon: np.ndarray) -> float:
    """An unfinished word pays in advance, so that putting off its end gains nothing."""
    if candidate.letters == 0:
        return 0.0
    unknown = candidate.letters if candidate.node == OUTSIDE else 0
    return _fuse(lexicon[candidate.node].look_ahead, unknown, rules)


@_helper
def _word_score(prefix: Any, rules: Any, lexicon: np.ndarray) -> float:
    unknown = prefix.letters if lexicon[prefix.node].word == UNKNOWN else 0
    return _fuse(prefix.word_lm, unknown, rules)


@_helper
def _fuse(log_prob: float, unknown_letters: int, rules: Any) -> float:
    if rules.lm_weight == 0:
        return rules.word_bonus
    spelling = max(rules.letter_cost * unknown_letters - rules.prepaid, 0.0)
    return rules.lm_weight * (max(log_prob, _LM_FLOOR) - spelling) + rules.word_bonus


@_helper
def _link(prefix: Any, links: np.ndarray, number: int) -> None:
    link = links[number % len(links)]
    link.token, link.start, link.end = prefix.token, prefix.start, prefix.end
    link.peak, link.link = prefix.peak, prefix.link
    prefix.link = number


@_helper
def _grow(
    prefix: Any, candidate: Any, frame: int, rules: Any, pieces: np.ndarray, lexicon: np.ndarray
) -> None:
    if _ends_word(prefix, pieces[candidate.token]):
        prefix.fusion += _word_score(prefix, rules, lexicon)
        if rules.context_words:
            prefix.lm += prefix.word_lm
            for j in range(1, rules.context_words):
                prefix.context[j - 1] = prefix.context[j]
            prefix.context[rules.context_words - 1] = lexicon[prefix.node].word
    prefix.text, prefix.node, prefix.letters = candidate.text, candidate.node, candidate.letters
    prefix.token, prefix.start, prefix.peak = candidate.token, frame, -math.inf
    prefix.fusion += rules.hot_word_bonus * candidate.earned
    prefix.hot, prefix.word_lm = candidate.hot, math.nan


@_helper
def _update(prefix: Any, candidate: Any, offer: Any, frame: int, score: float) -> None:
    prefix.blank, prefix.sounding = candidate.blank, candidate.sounding
    prefix.acoustic, prefix.score = candidate.acoustic, score
    if offer.token != BLANK:
        prefix.end = frame + 1
        if offer.log_prob > prefix.peak:
            prefix.peak = offer.log_prob


@_helper
def _ends_word(prefix: Any, piece: Any) -> bool:
    return piece.starts_word and prefix.letters > 0


@_helper
def _within_margin(prefixes: np.ndarray, i: int, offered: np.ndarray, j: int, rules: Any) -> bool:
    shortfall = prefixes[0].score - prefixes[i].score + offered[0].log_prob - offered[j].log_prob
    return shortfall <= rules.beam_margin


@_helper
def _log_add(a: float, b: float) -> float:
    if a < b:
        a, b = b, a
    return a if b == -math.inf else a + math.log1p(math.exp(b - a))


@_helper
def _mix(key: int, value: int) -> Any:
    mixed = (np.uint64(key) + np.uint64(value + 2)) * np.uint64(0x9E3779B97F4A7C15)
    return np.int64(mixed ^ (mixed >> np.uint64(29)))
