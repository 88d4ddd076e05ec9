"""An embedding function that a test can reason about."""

TOPICS = (("car", "automobile"), ("dog", "puppy"), ("otter", "mustelid"))


def by_topic(texts):
    return [[sum(map(text.lower().count, words)) for words in TOPICS] for text in texts]


class Counted:
    """`by_topic`, keeping the texts that it was given."""

    def __init__(self):
        self.texts = []

    def __call__(self, texts):
        self.texts += texts
        return by_topic(texts)
