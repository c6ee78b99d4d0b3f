"""The claims that a pod would arrive with, and the classes and volumes behind them."""

from collections import defaultdict
from collections.abc import Iterator
from functools import cache, cached_property

from kubeplace.models.pod import ClaimSpec, Pod
from kubeplace.models.storage import Claim, Storage, StorageClass, Volume


def has_claims(pod: Pod) -> bool:
    return bool(pod.spec.claims or pod.spec.ephemeral_claims)


class Claims:
    def __init__(self, storage: Storage) -> None:
        self.storage = storage
        self._free_volumes = cache(self._find_free_volumes)

    def of(self, pod: Pod) -> Iterator[tuple[str, Claim | None]]:
        """Yield each claim's name, with None if the input lacks it."""
        known = self.storage.claims
        for name in pod.spec.claims:
            yield name, known.get((pod.namespace, name))
        for volume, spec in pod.spec.ephemeral_claims:
            # A running pod's replacement gets a new claim, made from the template.
            name = f"{pod.name}-{volume}"
            present = None if pod.node else known.get((pod.namespace, name))
            yield name, present or Claim(pod.namespace, "", spec)

    def class_of(self, spec: ClaimSpec) -> StorageClass | None:
        if spec.storage_class is None:
            return self._default_class
        return self.storage.classes.get(spec.storage_class)

    def volume_of(self, claim: Claim | None) -> Volume | None:
        return self.storage.volumes.get(claim.volume_name or "") if claim else None

    def candidates(self, claim: Claim) -> tuple[Volume, ...]:
        """Return the existing volumes that an unbound claim could take, the smallest first."""
        storage_class = self.class_of(claim.spec)
        if claim.volume_name or claim.selected_node or not storage_class:
            return ()
        for volume in self._reserved.get((claim.namespace, claim.name), ()):
            if volume.storage_class == storage_class.name and _suits(volume, claim.spec):
                return (volume,)
        return self._free_volumes(storage_class.name, claim.spec)

    @cached_property
    def _default_class(self) -> StorageClass | None:
        # Of several, the newest counts, and which that is we do not know.
        defaults = [found for found in self.storage.classes.values() if found.is_default]
        return defaults[0] if len(defaults) == 1 else None

    @cached_property
    def _reserved(self) -> dict[tuple[str, str] | None, list[Volume]]:
        """Volumes by the claim that they are kept for, the free ones under None."""
        reserved: dict[tuple[str, str] | None, list[Volume]] = defaultdict(list)
        for volume in sorted(self.storage.volumes.values(), key=lambda v: (v.size_bytes, v.name)):
            reserved[volume.claim].append(volume)
        return reserved

    def _find_free_volumes(self, class_name: str, spec: ClaimSpec) -> tuple[Volume, ...]:
        return tuple(
            volume
            for volume in self._reserved.get(None, ())
            if volume.storage_class == class_name
            and volume.phase == "Available"
            and _suits(volume, spec)
            and set(spec.access_modes) <= set(volume.access_modes)
            and (spec.selector is None or spec.selector.matches(volume.labels))
        )


def _suits(volume: Volume, spec: ClaimSpec) -> bool:
    return (
        volume.size_bytes >= spec.size_bytes
        and volume.volume_mode == spec.volume_mode
        and not volume.terminating
    )
