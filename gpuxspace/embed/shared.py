"""What the embeddings of one set of points have in common."""

from gpuxspace.caching import cached_property
from gpuxspace.device.team import Array
from gpuxspace.embed.tsne import neighbours_needed
from gpuxspace.linalg.neighbours import Neighbours, nearest_neighbours
from gpuxspace.linalg.pca import pca
from gpuxspace.linalg.space import Space


class EmbeddingSpace(Space):
    """A space whose embeddings share one neighbour search and one PCA."""

    @cached_property
    def neighbours(self) -> Neighbours:
        return nearest_neighbours(self, neighbours_needed())

    @cached_property
    def plane(self) -> Array:
        return pca(self).scores
