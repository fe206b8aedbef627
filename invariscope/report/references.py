"""The works that invariscope's methods and some well-known networks come from, as text and as BibTeX."""

import re
from collections.abc import Iterable
from typing import NamedTuple

from invariscope.version import VERSION


class Publication(NamedTuple):
    """One publication. A long list of authors ends in `others`, as BibTeX has it."""

    kind: str
    authors: str
    title: str
    where: str
    year: str = ""
    note: str = ""

    def as_text(self) -> str:
        """Write it as an entry in a list of references."""
        authors = self.authors.replace(" and others", " et al.").replace(" and ", "; ").strip("{}")
        start = f"{authors} ({self.year})" if self.year else authors
        return " ".join(
            f"{part.rstrip('.')}.".replace("?.", "?") for part in (start, self.title, self.where, self.note) if part
        )

    def as_bibtex(self, key: str) -> str:
        """Write it as a BibTeX entry. The title keeps its capitals."""
        place = {"article": "journal", "inproceedings": "booktitle", "book": "publisher", "misc": "howpublished"}
        fields = {"author": self.authors, "title": f"{{{self.title}}}", place[self.kind]: self.where}
        fields |= {"year": self.year, "note": self.note}
        lines = "".join(f"  {name} = {{{value}}},\n" for name, value in fields.items() if value)
        return f"@{self.kind}{{{key},\n{lines.replace('&', chr(92) + '&')}}}\n"


_ICLR = "International Conference on Learning Representations"
_NEURIPS = "Advances in Neural Information Processing Systems"
_JMLR = "Journal of Machine Learning Research"
_ICCV = "IEEE/CVF International Conference on Computer Vision"
WORKS = {
    "invariscope": Publication("misc", "{The invariscope project}", "invariscope", f"Software, version {VERSION}"),
    "du_invariance": Publication(
        "misc",
        "Du, Fengtong",
        "Visual Invariance Analysis of CNNs and ViTs",
        "github.com/dufengtong/visual-invariance-analysis",
        note="The pair-invariance measure is Miguel Angel Nuñez Ochoa's",
    ),
    "park2022vision": Publication(
        "inproceedings", "Park, Namuk and Kim, Songkuk", "How Do Vision Transformers Work?", _ICLR, "2022"
    ),
    "biscione2021convolutional": Publication(
        "article",
        "Biscione, Valerio and Bowers, Jeffrey S.",
        "Convolutional Neural Networks Are Not Invariant to Translation, but They Can Learn to Be",
        _JMLR,
        "2021",
    ),
    "chun2026estimating": Publication(
        "inproceedings",
        "Chun, Chanwoo and Canatar, Abdulkadir and Chung, SueYeon and Lee, Daniel",
        "Estimating Dimensionality of Neural Representations from Finite Samples",
        _ICLR,
        "2026",
    ),
    "kriegeskorte2008representational": Publication(
        "article",
        "Kriegeskorte, Nikolaus and Mur, Marieke and Bandettini, Peter",
        "Representational Similarity Analysis: Connecting the Branches of Systems Neuroscience",
        "Frontiers in Systems Neuroscience",
        "2008",
    ),
    "schutt2023statistical": Publication(
        "article",
        "Schütt, Heiko H. and Kipnis, Alexander D. and Diedrichsen, Jörn and Kriegeskorte, Nikolaus",
        "Statistical Inference on Representational Geometries",
        "eLife",
        "2023",
    ),
    "bovy2011extreme": Publication(
        "article",
        "Bovy, Jo and Hogg, David W. and Roweis, Sam T.",
        "Extreme Deconvolution: Inferring Complete Distribution Functions from Noisy, Heterogeneous and Incomplete "
        "Observations",
        "The Annals of Applied Statistics",
        "2011",
    ),
    "westfall1993resampling": Publication(
        "book",
        "Westfall, Peter H. and Young, S. Stanley",
        "Resampling-Based Multiple Testing: Examples and Methods for p-Value Adjustment",
        "Wiley",
        "1993",
    ),
    "kornblith2019similarity": Publication(
        "inproceedings",
        "Kornblith, Simon and Norouzi, Mohammad and Lee, Honglak and Hinton, Geoffrey",
        "Similarity of Neural Network Representations Revisited",
        "International Conference on Machine Learning",
        "2019",
    ),
    "song2012feature": Publication(
        "article",
        "Song, Le and Smola, Alex and Gretton, Arthur and Bedo, Justin and Borgwardt, Karsten",
        "Feature Selection via Dependence Maximization",
        _JMLR,
        "2012",
    ),
    "hoerl1970ridge": Publication(
        "article",
        "Hoerl, Arthur E. and Kennard, Robert W.",
        "Ridge Regression: Biased Estimation for Nonorthogonal Problems",
        "Technometrics",
        "1970",
    ),
    "cameron2011robust": Publication(
        "article",
        "Cameron, A. Colin and Gelbach, Jonah B. and Miller, Douglas L.",
        "Robust Inference with Multiway Clustering",
        "Journal of Business & Economic Statistics",
        "2011",
    ),
    "pospisil2018artiphysiology": Publication(
        "article",
        "Pospisil, Dean A. and Pasupathy, Anitha and Bair, Wyeth",
        "'Artiphysiology' Reveals V4-like Shape Tuning in a Deep Network Trained for Image Classification",
        "eLife",
        "2018",
    ),
    "zhang2019making": Publication(
        "inproceedings",
        "Zhang, Richard",
        "Making Convolutional Networks Shift-Invariant Again",
        "International Conference on Machine Learning",
        "2019",
    ),
    "geirhos2018generalisation": Publication(
        "inproceedings",
        "Geirhos, Robert and Temme, Carlos R. M. and Rauber, Jonas and Schütt, Heiko H. and Bethge, Matthias and "
        "Wichmann, Felix A.",
        "Generalisation in Humans and Deep Neural Networks",
        _NEURIPS,
        "2018",
    ),
    "geirhos2019imagenet": Publication(
        "inproceedings",
        "Geirhos, Robert and Rubisch, Patricia and Michaelis, Claudio and Bethge, Matthias and Wichmann, Felix A. and "
        "Brendel, Wieland",
        "ImageNet-Trained CNNs Are Biased Towards Texture; Increasing Shape Bias Improves Accuracy and Robustness",
        _ICLR,
        "2019",
    ),
    "geirhos2020beyond": Publication(
        "inproceedings",
        "Geirhos, Robert and Meding, Kristof and Wichmann, Felix A.",
        "Beyond Accuracy: Quantifying Trial-by-Trial Behaviour of CNNs and Humans by Measuring Error Consistency",
        _NEURIPS,
        "2020",
    ),
    "feather2023model": Publication(
        "article",
        "Feather, Jenelle and Leclerc, Guillaume and Mądry, Aleksander and McDermott, Josh H.",
        "Model Metamers Reveal Divergent Invariances Between Biological and Artificial Neural Networks",
        "Nature Neuroscience",
        "2023",
    ),
    "krizhevsky2014one": Publication(
        "article",
        "Krizhevsky, Alex",
        "One Weird Trick for Parallelizing Convolutional Neural Networks",
        "arXiv:1404.5997",
        "2014",
    ),
    "simonyan2014very": Publication(
        "article",
        "Simonyan, Karen and Zisserman, Andrew",
        "Very Deep Convolutional Networks for Large-Scale Image Recognition",
        "arXiv:1409.1556",
        "2014",
    ),
    "he2015deep": Publication(
        "article",
        "He, Kaiming and Zhang, Xiangyu and Ren, Shaoqing and Sun, Jian",
        "Deep Residual Learning for Image Recognition",
        "arXiv:1512.03385",
        "2015",
    ),
    "dosovitskiy2021image": Publication(
        "inproceedings",
        "Dosovitskiy, Alexey and Beyer, Lucas and Kolesnikov, Alexander and others",
        "An Image is Worth 16x16 Words: Transformers for Image Recognition at Scale",
        _ICLR,
        "2021",
    ),
    "caron2021emerging": Publication(
        "inproceedings",
        "Caron, Mathilde and Touvron, Hugo and Misra, Ishan and others",
        "Emerging Properties in Self-Supervised Vision Transformers",
        _ICCV,
        "2021",
    ),
    "oquab2023dinov2": Publication(
        "article",
        "Oquab, Maxime and Darcet, Timothée and Moutakanni, Theo and others",
        "DINOv2: Learning Robust Visual Features without Supervision",
        "arXiv:2304.07193",
        "2023",
    ),
    "simeoni2025dinov3": Publication(
        "article", "Siméoni, Oriane and Vo, Huy V. and others", "DINOv3", "arXiv:2508.10104", "2025"
    ),
    "liu2021swin": Publication(
        "inproceedings",
        "Liu, Ze and Lin, Yutong and Cao, Yue and others",
        "Swin Transformer: Hierarchical Vision Transformer using Shifted Windows",
        _ICCV,
        "2021",
    ),
    "liu2022convnet": Publication(
        "inproceedings",
        "Liu, Zhuang and Mao, Hanzi and Wu, Chao-Yuan and others",
        "A ConvNet for the 2020s",
        "IEEE/CVF Conference on Computer Vision and Pattern Recognition",
        "2022",
    ),
    "wightman2019timm": Publication(
        "misc", "Wightman, Ross", "PyTorch Image Models", "github.com/huggingface/pytorch-image-models", "2019"
    ),
}
"""Every work, by its BibTeX key."""

_NETWORKS = {
    r"\balexnet": "krizhevsky2014one",
    r"\bvgg\d": "simonyan2014very",
    r"\bresnet-?\d": "he2015deep",
    r"\bvit(\b|_)|\bdinov1": "dosovitskiy2021image",
    r"\bdino(v1|\b)": "caron2021emerging",
    r"dinov2": "oquab2023dinov2",
    r"dinov3": "simeoni2025dinov3",
    r"\bswin[-_]": "liu2021swin",
    r"\bconvnext[-_]": "liu2022convnet",
    r"^timm/": "wightman2019timm",
    r"-cifar$": "park2022vision",
}
"""The work to cite for a network whose name has this pattern."""


def works_of_networks(names: Iterable[str]) -> list[str]:
    """List the keys of the works that these networks come from, as far as their names show it.

    The name of a user's own function says nothing of its network.
    """
    known = [name.lower() for name in names if ".py:" not in name]
    return [key for name in known for pattern, key in _NETWORKS.items() if re.search(pattern, name)]


def as_bibtex(keys: Iterable[str]) -> str:
    return "\n".join(WORKS[key].as_bibtex(key) for key in keys)
