"""A synthetic language: each token depends on the two before it."""

import numpy as np


def make_corpus(vocab_size, length, seed):
    rng = np.random.RandomState(seed)  # its stream is the same in every NumPy release
    followers = rng.randint(vocab_size, size=(vocab_size, 4))
    surprises = rng.randint(vocab_size, size=length)
    is_surprise = rng.random_sample(length) < 0.1
    tokens = [0, 1]
    for index in range(2, length):
        usual = followers[tokens[-1], tokens[-2] % 4]
        tokens.append(surprises[index] if is_surprise[index] else usual)
    return np.array(tokens)


def make_batch(corpus, step, batch_size, context, masked):
    """Depends on the step alone, so that a resumed run sees the same data."""
    starts = np.random.RandomState(step).randint(len(corpus) - context - 1, size=batch_size)
    windows = corpus[starts[:, None] + np.arange(context + 1)]
    target = context // 2 if masked else context
    return np.delete(windows, target, axis=1), windows[:, target]
