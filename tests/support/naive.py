"""What a table should hold, worked out in the plainest way. It shares no code with the product."""

import math
from collections import Counter, defaultdict


class NaiveTable:
    def __init__(self, passages, max_order=5, min_count=2, max_entries=None):
        self.counts, self.following = Counter(), defaultdict(Counter)
        for tokens in passages:
            for start in range(len(tokens)):
                for stop in range(start + 1, min(start + max_order, len(tokens)) + 1):
                    phrase = tuple(tokens[start:stop])
                    self.counts[phrase] += 1
                    if stop < len(tokens):
                        self.following[phrase][tokens[stop]] += 1
        kept = [phrase for phrase, count in self.counts.items() if count >= min_count]
        self.phrases = sorted(kept, key=lambda phrase: (-self.counts[phrase], len(phrase), phrase))[:max_entries]
        self.ids = {phrase: number for number, phrase in enumerate(self.phrases)}

    def top(self, phrase):
        return sorted(self.following[phrase].items(), key=lambda pair: (-pair[1], pair[0]))[:32]

    def ending_at(self, tokens, end):
        """Shortest first."""
        spans = (tuple(tokens[start : end + 1]) for start in range(end, max(end - 16, -1), -1))
        return [phrase for phrase in spans if phrase in self.ids]

    def match(self, tokens):
        found = (self.ending_at(tokens, end) for end in range(len(tokens)))
        return [self.ids[phrases[-1]] if phrases else -1 for phrases in found]


def passages_of(tokenizer, texts):
    pieces = [piece for text in dict.fromkeys(texts) for piece in text.split("\ufffc")]
    return tokenizer(pieces, add_special_tokens=False, split_special_tokens=True)["input_ids"]


def assert_same(table, naive):
    assert len(table) == len(naive.phrases), (len(table), len(naive.phrases))
    for number, tokens in enumerate(naive.phrases):
        phrase = table.phrase(number)
        assert (phrase.tokens, phrase.count) == (tokens, naive.counts[tokens]), (phrase, tokens)
        assert table.find(tokens) == number, phrase
        assert list(zip(*table.continuations(number), strict=True)) == naive.top(tokens), phrase


def bm25_scores(passages, words):
    """Scores lists of words as Lucene does, with k1 = 1.2 and b = 0.75."""
    mean, scores = sum(map(len, passages)) / len(passages), [0.0] * len(passages)
    for word in words:
        holders = [(number, own.count(word)) for number, own in enumerate(passages) if word in own]
        idf = math.log(1 + (len(passages) - len(holders) + 0.5) / (len(holders) + 0.5))
        for number, times in holders:
            scores[number] += idf * times * 2.2 / (times + 1.2 * (0.25 + 0.75 * len(passages[number]) / mean))
    return scores
