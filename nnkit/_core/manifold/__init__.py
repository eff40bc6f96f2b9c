"""The weights and forces of t-SNE and UMAP."""
