"""Engram's addresses, one at a time. It shares no code with the product."""


def naive_ngram(hashing, tokens, place, order):
    """The classes of the token at `place` and of those before it."""
    classes, has_begun = [], False
    for back in range(order):
        token = tokens[place - back] if back <= place else -1
        own = hashing.pad if token == -1 else hashing.classes[token] if hashing.classes else token
        classes.append(hashing.pad if has_begun else own)
        has_begun |= back > 0 and (token == -1 or (hashing.pad_restarts and own == hashing.pad))
    return tuple(classes)


def naive_addresses(hashing, tokens):
    def address(place, head):
        mix = 0
        for back, own in enumerate(naive_ngram(hashing, tokens, place, hashing.orders[head])):
            mix ^= own * hashing.multipliers[back]
        return sum(hashing.sizes[:head]) + mix % hashing.sizes[head]

    return [[address(place, head) for head in range(len(hashing.sizes))] for place in range(len(tokens))]
