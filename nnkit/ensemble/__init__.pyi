from nnkit.ensemble._forest import IsolationForest as IsolationForest
