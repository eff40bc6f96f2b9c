"""Search articles by meaning, while they are published, rewritten and withdrawn."""

import numpy as np

import nnkit

rng = np.random.default_rng(0)
TOPICS = ["sailing", "baking", "chess", "gardens", "opera", "taxes", "trains", "whales"]
MEANINGS = rng.standard_normal((len(TOPICS), 96))


def embed(topics):
    """Stand in for a sentence encoder: each text is its topic, and a little of the others."""
    shares = (np.array(topics)[:, None] == TOPICS) + rng.normal(0, 0.15, (len(topics), len(TOPICS)))
    return (shares @ MEANINGS).astype(np.float16)


index = nnkit.IVFIndex(np.empty((0, 96), np.float16), metric="cosine", random_state=0)
titles = {}
for day in range(10):
    ids, topics = 100_000 * day + np.arange(2_000), rng.choice(TOPICS, 2_000)
    index.insert(embed(topics), ids)
    titles |= {i: f"Article {i}, on {topic}" for i, topic in zip(ids, topics, strict=True)}

question = embed(["sailing"])[0]
best = index.query(question, k=3)
print("Best:", *best.take(titles), sep="\n  ")
print("Newest:", *index.query(question, where=ids).take(titles))

rewritten, rewrite = best.indices[0], embed(["baking"])[0]
index.upsert(rewrite, rewritten)
titles[rewritten] = f"Article {rewritten}, on baking"
index.delete(index.ids[:1_000])  # the oldest
print("Now:", *index.query(rewrite).take(titles))

recall = index.measure_recall(embed(rng.choice(TOPICS, 500)))
print(f"Among {len(index):,} articles, a search finds {recall:.0%} of the true top ten.")
