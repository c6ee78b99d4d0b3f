"""Reads claims, volumes, storage classes and what the CSI drivers report."""

from kubeplace.models.pod import ClaimSpec
from kubeplace.models.selectors import Requirement
from kubeplace.models.storage import (
    Attachment,
    Claim,
    Storage,
    StorageCapacity,
    StorageClass,
    Volume,
)
from kubeplace.optimizer.inputs.files.fields import Fields
from kubeplace.optimizer.inputs.kubernetes.objects import Object, Objects
from kubeplace.optimizer.inputs.kubernetes.quantities import read_bytes
from kubeplace.optimizer.inputs.kubernetes.selectors import (
    read_node_terms,
    read_selector,
    selector_of,
)

# A volume's source: its in-tree provisioner, the CSI driver that took over, and its disk's field.
_MIGRATED = {
    "awsElasticBlockStore": ("kubernetes.io/aws-ebs", "ebs.csi.aws.com", "volumeID"),
    "gcePersistentDisk": ("kubernetes.io/gce-pd", "pd.csi.storage.gke.io", "pdName"),
    "azureDisk": ("kubernetes.io/azure-disk", "disk.csi.azure.com", "diskURI"),
    "azureFile": ("kubernetes.io/azure-file", "file.csi.azure.com", "shareName"),
    "cinder": ("kubernetes.io/cinder", "cinder.csi.openstack.org", "volumeID"),
    "vsphereVolume": ("kubernetes.io/vsphere-volume", "csi.vsphere.vmware.com", "volumePath"),
    "portworxVolume": ("kubernetes.io/portworx-volume", "pxd.portworx.com", "volumeID"),
}
_DRIVER_OF = {provisioner: driver for provisioner, driver, _ in _MIGRATED.values()}
_ACCESS_MODES = ("ReadWriteOnce", "ReadOnlyMany", "ReadWriteMany", "ReadWriteOncePod")
_BETA_CLASS = "volume.beta.kubernetes.io/storage-class"
_DEFAULT_MARKS = (
    "storageclass.kubernetes.io/is-default-class",
    "storageclass.beta.kubernetes.io/is-default-class",
)


def _annotations(fields: Fields) -> Fields:
    return fields.child("metadata").child("annotations")


def _class_name(fields: Fields) -> str | None:
    if _annotations(fields).has(_BETA_CLASS):
        return _annotations(fields).text(_BETA_CLASS)
    spec = fields.child("spec")
    return spec.text("storageClassName") if spec.has("storageClassName") else None


def _access_modes(spec: Fields) -> tuple[str, ...]:
    modes = spec.texts("accessModes")
    if not set(modes) <= set(_ACCESS_MODES):
        raise spec.error("accessModes", f"may hold only {', '.join(_ACCESS_MODES)}.")
    return modes


def _volume_mode(spec: Fields) -> str:
    return spec.choice("volumeMode", ("Filesystem", "Block"), "Filesystem")


def read_claim_spec(claim: Fields) -> ClaimSpec:
    """Read a claim, or a template for one."""
    spec = claim.child("spec")
    return ClaimSpec(
        storage_class=_class_name(claim),
        access_modes=_access_modes(spec),
        size_bytes=read_bytes(spec.child("resources").child("requests"), "storage"),
        volume_mode=_volume_mode(spec),
        selector=read_selector(spec, "selector"),
    )


def _claim(found: Object) -> Claim:
    fields = found.fields
    annotations = _annotations(fields)
    return Claim(
        namespace=found.namespace,
        name=found.name,
        spec=read_claim_spec(fields),
        volume_name=fields.child("spec").text("volumeName") or None,
        bind_completed="pv.kubernetes.io/bind-completed" in annotations.data,
        selected_node=annotations.text("volume.kubernetes.io/selected-node") or None,
        phase=fields.child("status").text("phase", "Pending"),
        terminating=fields.child("metadata").has("deletionTimestamp"),
    )


def _disk(spec: Fields) -> tuple[str | None, str]:
    if spec.has("csi"):
        return spec.child("csi").required_text("driver"), spec.child("csi").text("volumeHandle")
    for source, (_, driver, key) in _MIGRATED.items():
        if spec.has(source):
            handle = spec.child(source).text(key)
            # In-tree EBS volumes may be written aws://zone/vol-id.
            return driver, handle.rpartition("/")[2] if handle.startswith("aws://") else handle
    return None, ""


def _volume(found: Object) -> Volume:
    fields = found.fields
    metadata, spec = fields.child("metadata"), fields.child("spec")
    driver, handle = _disk(spec)
    claim = spec.child("claimRef")
    return Volume(
        name=found.name,
        labels=metadata.labels("labels"),
        node_affinity=read_node_terms(spec.child("nodeAffinity"), "required"),
        driver=driver,
        handle=handle or (found.name if driver else ""),
        storage_class=_class_name(fields) or "",
        access_modes=_access_modes(spec),
        size_bytes=read_bytes(spec.child("capacity"), "storage"),
        volume_mode=_volume_mode(spec),
        claim=(claim.text("namespace", "default"), claim.text("name")) if claim.data else None,
        phase=fields.child("status").text("phase", "Available"),
        terminating=metadata.has("deletionTimestamp"),
        source=next(filter(spec.has, ("csi", "hostPath", "local")), ""),
    )


def _storage_class(found: Object) -> StorageClass:
    fields = found.fields
    provisioner = fields.required_text("provisioner")
    mode = fields.choice("volumeBindingMode", ("Immediate", "WaitForFirstConsumer"), "Immediate")
    return StorageClass(
        name=found.name,
        provisioner=_DRIVER_OF.get(provisioner, provisioner),
        waits_for_consumer=mode == "WaitForFirstConsumer",
        allowed_topologies=tuple(
            selector_of(
                [
                    Requirement(rule.required_text("key"), "In", rule.texts("values"))
                    for rule in term.each("matchLabelExpressions")
                ]
            )
            for term in fields.each("allowedTopologies")
        ),
        is_default=any(_annotations(fields).text(mark) == "true" for mark in _DEFAULT_MARKS),
    )


def _drivers(found: Object) -> frozenset[str]:
    return frozenset(one.text("name") for one in found.fields.child("spec").each("drivers"))


def _attach_limits(found: Object) -> dict[str, int]:
    return {
        driver.required_text("name"): driver.child("allocatable").integer("count", None)
        for driver in found.fields.child("spec").each("drivers")
        if driver.child("allocatable").has("count")
    }


def _attachment(found: Object) -> Attachment:
    spec = found.fields.child("spec")
    volume_name = spec.child("source").text("persistentVolumeName")
    return Attachment(spec.required_text("nodeName"), spec.required_text("attacher"), volume_name)


def _capacity(found: Object) -> StorageCapacity:
    fields = found.fields
    size = read_bytes(
        fields, "maximumVolumeSize" if fields.has("maximumVolumeSize") else "capacity"
    )
    nodes = read_selector(fields, "nodeTopology")
    return StorageCapacity(fields.required_text("storageClassName"), nodes, size)


def read_storage(objects: Objects) -> Storage:
    attachments = map(_attachment, objects.of("VolumeAttachment"))
    return Storage(
        claims={
            (found.namespace, found.name): _claim(found)
            for found in objects.of("PersistentVolumeClaim")
        },
        volumes={found.name: _volume(found) for found in objects.of("PersistentVolume")},
        classes={found.name: _storage_class(found) for found in objects.of("StorageClass")},
        attach_limits={found.name: _attach_limits(found) for found in objects.of("CSINode")},
        # The scheduler does not count the attachment of an inline volume.
        attachments=tuple(one for one in attachments if one.volume_name),
        capacities=tuple(map(_capacity, objects.of("CSIStorageCapacity"))),
        drivers_with_capacity=frozenset(
            found.name
            for found in objects.of("CSIDriver")
            if found.fields.child("spec").flag("storageCapacity")
        ),
        node_drivers={found.name: _drivers(found) for found in objects.of("CSINode")},
    )
