"""Embeddings, one hidden layer of one or more experts, and a softmax; with gradients by hand."""

import numpy as np


def make_parameters(vocab_size, context, hidden_size, experts, seed):
    rng = np.random.RandomState(seed)
    width = 16
    shapes = {
        "embedding": (vocab_size, width),
        "experts": (experts, context * width, hidden_size),
        "router": (context * width, experts),
        "output": (hidden_size, vocab_size),
    }
    return {name: rng.standard_normal(shape) * 0.1 for name, shape in shapes.items()}


def softmax(logits):
    weights = np.exp(logits - logits.max(axis=-1, keepdims=True))
    return weights / weights.sum(axis=-1, keepdims=True)


def loss_and_gradients(parameters, inputs, targets):
    """Both summed over the batch."""
    rows = np.arange(len(targets))
    features = parameters["embedding"][inputs].reshape(len(targets), -1)
    gates = softmax(features @ parameters["router"])
    outputs = np.tanh(features @ parameters["experts"])  # expert, row, unit
    hidden = np.einsum("re,eru->ru", gates, outputs)
    probabilities = softmax(hidden @ parameters["output"])
    loss = -np.log(probabilities[rows, targets]).sum()

    d_logits = probabilities
    d_logits[rows, targets] -= 1
    d_hidden = d_logits @ parameters["output"].T
    d_gates = np.einsum("ru,eru->re", d_hidden, outputs)
    d_router = gates * (d_gates - (gates * d_gates).sum(axis=1, keepdims=True))
    d_experts = gates.T[:, :, None] * d_hidden * (1 - outputs**2)
    d_features = (d_experts @ parameters["experts"].transpose(0, 2, 1)).sum(axis=0)
    d_features += d_router @ parameters["router"].T
    d_embedding = np.zeros_like(parameters["embedding"])
    np.add.at(d_embedding, inputs, d_features.reshape(*inputs.shape, -1))
    return loss, {
        "embedding": d_embedding,
        "experts": features.T @ d_experts,
        "router": features.T @ d_router,
        "output": hidden.T @ d_logits,
    }
