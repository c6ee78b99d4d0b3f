"""The storage objects of `random_cluster`, and the volumes that it gives pods."""

from tests import builders as b
from tests.builders import DRIVER, HOSTNAME, ZONE
from tests.random_rules import ZONES, node_term

_STORAGE = "storage.k8s.io/v1"
_METERED = "metered.example.com"
_BETA_ZONE = "failure-domain.beta.kubernetes.io/zone"


def add_storage(draft):
    rng, objects = draft.rng, draft.objects
    objects += [
        b.storage_class("anywhere"),
        b.storage_class("zonal", zones=rng.sample(ZONES, 2)),
        b.storage_class("immediate", waits=False),
        b.storage_class("local", "kubernetes.io/no-provisioner"),
        b.storage_class("metered", _METERED),
        b.thing(_STORAGE, "CSIDriver", _METERED, spec={"storageCapacity": True}),
    ]
    for zone in rng.sample(ZONES, 2):
        fields = {
            "capacity": rng.choice(["1Gi", "5Gi"]),
            "nodeTopology": {"matchLabels": {ZONE: zone}},
        }
        kind = "CSIStorageCapacity"
        objects.append(
            b.thing(_STORAGE, kind, zone, "default", storageClassName="metered", **fields)
        )
    for name in draft.nodes:
        if rng.random() < 0.7:
            objects.append(b.attach_limit(name, rng.choice([None, 0, 1, 1, 2, 2, 3])))
        if rng.random() < 0.15:
            stale = b.volume(f"stale-{name}", "retired")
            objects += [stale, b.attachment(name, f"stale-{name}")]
        for number in range(rng.choice([0, 0, 1, 2])):
            objects.append(_free_volume(draft, f"free-{name}-{number}", name))


def _free_volume(draft, name, node):
    rng = draft.rng
    corners = [
        {"volumeMode": "Block"},
        {"modes": ["ReadWriteMany"]},
        {"labels": {"speed": "fast"}},
        {"claimRef": {"namespace": "default", "name": f"{rng.choice(draft.apps)}-0-data0"}},
    ]
    terms = [{"matchExpressions": [b.expression(HOSTNAME, "In", node)]}]
    options = rng.choice([{}, {}, rng.choice(corners)])
    size = rng.choice(["1Gi", "2Gi", "5Gi"])
    return b.volume(name, "local", size=size, terms=terms, driver=None, **options)


def add_volumes(draft, app, pods):
    rng = draft.rng
    kind = rng.choice(
        [_bound] * 5 + [_unbound] * 3 + [_shared] * 3 + [_ephemeral, _inline, _faulty]
    )
    count = rng.choice([1, 1, 1, 2])
    for pod in pods[: 1 if kind is _unbound and rng.random() < 0.5 else None]:
        pod["spec"]["volumes"] = [
            {"name": f"data{number}"} | kind(draft, pod, f"data{number}") for number in range(count)
        ]


def _mount(name):
    return {"persistentVolumeClaim": {"claimName": name}}


def _names(pod, volume):
    return f"{pod['metadata']['name']}-{volume}", pod["metadata"]["namespace"]


def _bound(draft, pod, volume):
    rng, (name, namespace) = draft.rng, _names(pod, volume)
    options = rng.choice(
        [
            {},
            {},
            {"driver": None},
            {"terms": b.in_zones(*rng.sample(ZONES, 2))},
            {"terms": [node_term(draft) for _ in range(rng.randint(1, 2))]},
            {"labels": {rng.choice([ZONE, _BETA_ZONE]): "__".join(draft.some(ZONES))}},
        ]
    )
    draft.objects += b.bound_claim(name, namespace=namespace, **options)
    return _mount(name)


def _unbound(draft, pod, volume):
    rng, (name, namespace) = draft.rng, _names(pod, volume)
    storage_class = rng.choice(["anywhere", "zonal", "local", "local", "metered", "metered"])
    chosen = {"volume.kubernetes.io/selected-node": rng.choice(draft.nodes)}
    fast = {"matchLabels": {"speed": "fast"}}
    options = rng.choice([{}, {}, {}, {}, {"annotations": chosen}, {"selector": fast}])
    size = rng.choice(["1Gi", "2Gi"])
    draft.objects.append(b.claim(name, storage_class, size=size, namespace=namespace, **options))
    return _mount(name)


def _shared(draft, pod, volume):
    """Each namespace has one claim of each sort, which any workload may use."""
    mode = draft.rng.choice(["ReadWriteOnce", "ReadWriteOncePod", "ReadWriteMany", "unbound"])
    name, namespace = f"{mode.lower()}-{volume}", pod["metadata"]["namespace"]
    if mode == "unbound":
        objects = [b.claim(name, "zonal", ["ReadWriteMany"], namespace=namespace)]
    else:
        objects = b.bound_claim(name, [mode], namespace)
    if objects[0] not in draft.objects:
        draft.objects += objects
    return _mount(name)


def _ephemeral(draft, pod, volume):
    rng, (name, namespace) = draft.rng, _names(pod, volume)
    storage_class = rng.choice(["anywhere", "zonal", "zonal", "metered", "immediate"])
    pod["metadata"]["annotations"].setdefault("kubeplace/pinned", "false")
    if rng.random() < 0.5:
        draft.objects.append(b.claim(name, storage_class, namespace=namespace))
    else:
        driver = _METERED if storage_class == "metered" else DRIVER
        terms = b.in_zones(rng.choice(ZONES))
        draft.objects += b.bound_claim(name, namespace=namespace, terms=terms, driver=driver)
    return b.ephemeral(volume, storage_class)


def _inline(draft, pod, volume):
    read_only = {"readOnly": draft.rng.random() < 0.6}
    target = {"targetPortal": "192.0.2.9:3260", "iqn": "iqn.2001-04.com.example:disk", "lun": 0}
    return draft.rng.choice(
        [
            {"iscsi": target | read_only},
            {"iscsi": target | read_only},
            {"rbd": {"monitors": ["192.0.2.9:6789"], "image": "disk"} | read_only},
            {"gcePersistentDisk": {"pdName": "disk"} | read_only},
            {"awsElasticBlockStore": {"volumeID": "vol-1"} | read_only},
        ]
    )


def _faulty(draft, pod, volume):
    name, namespace = _names(pod, volume)
    claim, pv = b.bound_claim(name, namespace=namespace, driver=None)
    unfinished = claim | {"metadata": claim["metadata"] | {"annotations": {}}}
    draft.objects += draft.rng.choice(
        [
            [],
            [claim],
            [claim | {"status": {"phase": "Lost"}}, pv],
            [unfinished, pv],
            [b.claim(name, "immediate", namespace=namespace)],
            [b.claim(name, "unknown", namespace=namespace)],
        ]
    )
    return _mount(name)
