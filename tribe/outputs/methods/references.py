"""The works that a methods paragraph may cite."""

from typing import NamedTuple


class Reference(NamedTuple):
    cited_as: str
    entry: str


TRIBE = Reference(
    "d'Ascoli et al., 2026",
    "d'Ascoli S, Rapin J, Benchetrit Y, et al. (2026). A foundation model of vision, audition, and language "
    "for in-silico neuroscience. arXiv:2605.04326.",
)
LLAMA = Reference(
    "Grattafiori et al., 2024", "Grattafiori A, et al. (2024). The Llama 3 herd of models. arXiv:2407.21783."
)
WAV2VEC_BERT = Reference(
    "Seamless Communication et al., 2023",
    "Seamless Communication, et al. (2023). Seamless: multilingual expressive and streaming speech "
    "translation. arXiv:2312.05187.",
)
VJEPA = Reference(
    "Assran et al., 2025",
    "Assran M, et al. (2025). V-JEPA 2: self-supervised video models enable understanding, prediction and "
    "planning. arXiv:2506.09985.",
)
WHISPER = Reference(
    "Radford et al., 2022",
    "Radford A, et al. (2022). Robust speech recognition via large-scale weak supervision. arXiv:2212.04356.",
)
FSAVERAGE = Reference(
    "Fischl et al., 1999",
    "Fischl B, Sereno MI, Tootell RBH, Dale AM (1999). High-resolution intersubject averaging and a "
    "coordinate system for the cortical surface. Human Brain Mapping 8:272-284.",
)
REGISTRATION_FUSION = Reference(
    "Wu et al., 2018",
    "Wu J, et al. (2018). Accurate nonlinear mapping between MNI volumetric and FreeSurfer surface "
    "coordinate systems. Human Brain Mapping 39:3793-3808. doi:10.1002/hbm.24213",
)
HCP = Reference(
    "Glasser et al., 2016",
    "Glasser MF, et al. (2016). A multi-modal parcellation of human cerebral cortex. Nature 536:171-178. "
    "doi:10.1038/nature18933",
)
DESIKAN = Reference(
    "Desikan et al., 2006",
    "Desikan RS, et al. (2006). An automated labeling system for subdividing the human cerebral cortex on "
    "MRI scans into gyral based regions of interest. NeuroImage 31:968-980. "
    "doi:10.1016/j.neuroimage.2006.01.021",
)
YEO = Reference(
    "Yeo et al., 2011",
    "Yeo BTT, et al. (2011). The organization of the human cerebral cortex estimated by intrinsic functional "
    "connectivity. Journal of Neurophysiology 106:1125-1165. doi:10.1152/jn.00338.2011",
)
SCHAEFER = Reference(
    "Schaefer et al., 2018",
    "Schaefer A, et al. (2018). Local-global parcellation of the human cerebral cortex from intrinsic "
    "functional connectivity MRI. Cerebral Cortex 28:3095-3114. doi:10.1093/cercor/bhx179",
)
FALSE_DISCOVERY_RATE = Reference(
    "Benjamini and Hochberg, 1995",
    "Benjamini Y, Hochberg Y (1995). Controlling the false discovery rate: a practical and powerful approach "
    "to multiple testing. Journal of the Royal Statistical Society B 57:289-300. "
    "doi:10.1111/j.2517-6161.1995.tb02031.x",
)
NILEARN = Reference(
    "Abraham et al., 2014",
    "Abraham A, et al. (2014). Machine learning for neuroimaging with scikit-learn. Frontiers in "
    "Neuroinformatics 8:14. doi:10.3389/fninf.2014.00014",
)
HIMALAYA = Reference(
    "Dupré la Tour et al., 2022",
    "Dupré la Tour T, Eickenberg M, Nunez-Elizalde AO, Gallant JL (2022). Feature-space selection with "
    "banded ridge regression. NeuroImage 264:119728. doi:10.1016/j.neuroimage.2022.119728",
)
