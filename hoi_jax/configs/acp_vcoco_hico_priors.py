"""ACP on V-COCO, with HICO-DET's priors through a verb map (Table 4).

hoi-jax train --config acp_vcoco_hico_priors:anno_bbox.mat --data D --workdir W
"""

from ml_collections import ConfigDict

from hoi_jax.configs import acp_vcoco


def get_config(hico_labels: str = "anno_bbox.mat") -> ConfigDict:
    """`hico_labels` holds HICO-DET's training annotations, in any supported format."""
    config = acp_vcoco.get_config()
    config.priors.source = hico_labels
    return config
