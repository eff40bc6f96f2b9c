"""Find headlines on a subject, even without its words, by latent semantic analysis."""

from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.pipeline import make_pipeline

import nnkit

headlines = [
    "Late goal wins the match for the home team",
    "Team captain misses the cup match",
    "Own goal puts the team out of the cup",
    "Storm brings wind and heavy rain",
    "More rain and floods follow the storm",
    "Wind drops but rain floods the coast",
    "Bank raises rates as prices climb",
    "Prices fall after the bank holds rates",
    "Markets expect the bank to cut rates",
]
lsa = make_pipeline(TfidfVectorizer(stop_words="english"), nnkit.TruncatedSVD(3))
index = nnkit.build_index(lsa.fit_transform(headlines), metric="cosine")
for headline in index.query(lsa.transform(["the coast"]), k=3).take(headlines)[0]:
    print(headline)
