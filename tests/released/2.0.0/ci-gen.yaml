history: {path: history}
