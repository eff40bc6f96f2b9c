"""Find the topics of some headlines, from a sparse matrix of their words."""

from sklearn.feature_extraction.text import TfidfVectorizer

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
vectoriser = TfidfVectorizer(stop_words="english")
model = nnkit.NMF(3, random_state=0).fit(vectoriser.fit_transform(headlines))
for weights in model.components_:
    print(", ".join(sorted(vectoriser.get_feature_names_out()[weights.argsort()[-3:]])))
