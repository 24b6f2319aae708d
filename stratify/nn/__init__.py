"""One module per stage."""

from stratify.nn.affinity import DenseAffinity, DensityAffinity, NeighbourGraph
from stratify.nn.autoencoder import NonNegativeAutoencoder
from stratify.nn.cluster_count import ClusterCount
from stratify.nn.cox import CoxHead
from stratify.nn.diffusion import CrossDiffusion, NeighbourAverage
from stratify.nn.discriminant import Discriminant
from stratify.nn.encoders import FeatureWeights, OutcomeIndex, ResidualEncoder
from stratify.nn.factor_analysis import FactorAnalysis
from stratify.nn.factor_projection import FactorProjection
from stratify.nn.factor_vote import FactorVote
from stratify.nn.fusion import CrossOmicMessages, MessagePassingFusion, Neighbourhood
from stratify.nn.kernel import GaussianKernel
from stratify.nn.kmeans import KMeans
from stratify.nn.losses import AgreementLoss, MixedLoss, SurvivalLoss
from stratify.nn.meta_clustering import MetaClustering
from stratify.nn.network import FusionNetwork
from stratify.nn.novelty import Novelty
from stratify.nn.risk import BaselineHazard, RepresentationCox, StackedCox
from stratify.nn.separation import Separation
from stratify.nn.spectral import SpectralEmbedding
from stratify.nn.stage import Stage
from stratify.nn.trainable import TrainableFusion
from stratify.nn.view import View
from stratify.nn.vote import NeighbourVote

__all__ = [
    "AgreementLoss",
    "BaselineHazard",
    "ClusterCount",
    "CoxHead",
    "CrossDiffusion",
    "CrossOmicMessages",
    "DenseAffinity",
    "DensityAffinity",
    "Discriminant",
    "FactorAnalysis",
    "FactorProjection",
    "FactorVote",
    "FeatureWeights",
    "FusionNetwork",
    "GaussianKernel",
    "KMeans",
    "MessagePassingFusion",
    "MetaClustering",
    "MixedLoss",
    "NeighbourAverage",
    "NeighbourGraph",
    "NeighbourVote",
    "Neighbourhood",
    "NonNegativeAutoencoder",
    "Novelty",
    "OutcomeIndex",
    "RepresentationCox",
    "ResidualEncoder",
    "Separation",
    "SpectralEmbedding",
    "StackedCox",
    "Stage",
    "SurvivalLoss",
    "TrainableFusion",
    "View",
]
