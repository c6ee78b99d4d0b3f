"""Sorts a pod's volumes by what they mean for its placement."""

from kubeplace.models.pod import InlineDisk, PodSpec
from kubeplace.optimizer.inputs.files.fields import Fields
from kubeplace.optimizer.inputs.kubernetes.kinds import PORTABLE
from kubeplace.optimizer.inputs.kubernetes.storage import read_claim_spec

_PORTABLE_DRIVERS = (
    "secrets-store.csi.k8s.io",
    "secrets-store-gke.csi.k8s.io",
    "csi.cert-manager.io",
    "spiffe.csi.cert-manager.io",
    "csi.spiffe.io",
    "gcsfuse.csi.storage.gke.io",
    "file.csi.azure.com",
    "nfs.csi.k8s.io",
    "smb.csi.k8s.io",
)
_DISK_IDENTITY = {"awsElasticBlockStore": "volumeID", "gcePersistentDisk": "pdName", "iscsi": "iqn"}
# Such a disk attaches only in its own zone, and without a PersistentVolume nothing says which.
_ZONAL = ("awsElasticBlockStore", "gcePersistentDisk")


def _inline_disk(kind: str, source: Fields) -> InlineDisk:
    if kind == "rbd":
        # The scheduler also wants a monitor in common. Without that test we err on the safe side.
        identity = f"{source.text('pool', 'rbd')}/{source.required_text('image')}"
    else:
        identity = source.required_text(_DISK_IDENTITY[kind])
    return InlineDisk(kind, identity, source.flag("readOnly"))


def with_volumes(spec: PodSpec, volumes: list[Fields]) -> PodSpec:
    claims, ephemeral, disks, local, unknown = [], [], [], [], []
    empty_dirs, drivers = [], set()
    for volume in volumes:
        name = volume.text("name")
        # The API server makes a volume without a source an emptyDir.
        kinds = [str(key) for key in volume.data if key != "name" and volume.has(key)]
        for kind in kinds or ["emptyDir"]:
            if kind in PORTABLE:
                continue
            source = volume.child(kind)
            if kind == "persistentVolumeClaim":
                claims.append(source.required_text("claimName"))
            elif kind == "ephemeral":
                ephemeral.append((name, read_claim_spec(source.child("volumeClaimTemplate"))))
            elif kind in ("hostPath", "emptyDir"):
                if not source.text("medium").startswith(("Memory", "HugePages")):
                    local.append(name)
                    empty_dirs += [name] * (kind == "emptyDir")
            elif kind == "rbd" or kind in _DISK_IDENTITY:
                disks.append(_inline_disk(kind, source))
                if kind in _ZONAL:
                    unknown.append(f"{name} ({kind})")
            elif kind != "csi":
                unknown.append(f"{name} ({kind})")
            elif source.text("driver") not in _PORTABLE_DRIVERS:
                unknown.append(f"{name} (csi {source.text('driver')})")
            else:
                drivers.add(source.text("driver"))
    return spec._replace(
        claims=tuple(dict.fromkeys(claims)),
        ephemeral_claims=tuple(ephemeral),
        inline_disks=tuple(disks),
        local_volumes=tuple(local),
        unknown_volumes=tuple(unknown),
        empty_dirs=tuple(empty_dirs),
        inline_drivers=tuple(sorted(drivers)),
    )
