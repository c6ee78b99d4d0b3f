"""What an administrator installs: the fence, an account with its roles, and the CronJob."""

import re
from collections.abc import Iterable, Iterator, Sequence
from importlib.resources import files

import yaml

from kubeplace.models.errors import InputError
from kubeplace.models.options import namespace_names
from kubeplace.models.pod import OWN_POD
from kubeplace.models.snapshot import Json
from kubeplace.optimizer.executor import permissions
from kubeplace.optimizer.executor.timers import restricted
from kubeplace.optimizer.kube.lease import LEASE_NAMESPACE, lease_object

DEFAULT_SCHEDULE = "17 * * * *"

_NAME = "kubeplace"
_RBAC = "rbac.authorization.k8s.io"
_SCHEDULE = re.compile(r"@[a-z]+( \w+)?|[\w*?,/-]+(\s+[\w*?,/-]+){4}")
_USER_ID = 65532
_JOB_SECONDS = 3600
_DEADLINE_SECONDS = _JOB_SECONDS - 300  # the rest is for pulling the image, and for cleaning up


def manifests(
    *,
    image: str | None = None,
    schedule: str | None = None,
    namespace: str = _NAME,
    restrict_to: Iterable[str] = (),
    cordon: bool = False,
    args: Sequence[str] = (),
) -> list[Json]:
    """Return the objects that `apply` and `rebalance` need, in the order to create them.

    Args:
        image: Adds a CronJob that runs `rebalance` from this image.
        schedule: The CronJob's. The default is hourly.
        namespace: Where the ServiceAccount and the CronJob go.
        restrict_to: The only namespaces whose pods the account may touch. The default is all.
        cordon: Lets the account patch nodes, and has the CronJob cordon those that it empties.
        args: Further arguments for `rebalance`.
    """
    namespace_names("--namespace", [namespace])
    restrict_to = namespace_names("--restrict-to", restrict_to)
    args = [args] if isinstance(args, str) else list(map(str, args))
    if image is None and (schedule is not None or args):
        given = "--schedule is" if schedule is not None else "arguments for rebalance are"
        raise InputError(f"{given} for the CronJob, which needs --image too.")
    objects = [
        *_read("fence.yaml"),
        *_account_policies(namespace),
        lease_object(),
        _object("v1", "ServiceAccount", _NAME, namespace),
        *_role("read", permissions.READ, namespace),
        *_role(
            "apply",
            (*permissions.EVICT, *permissions.STEER, *permissions.EVENTS),
            namespace,
            restrict_to,
        ),
        # A role of its own, or an upgrade would give it, unconfined, to all who hold the last one.
        *_role("surge", [permissions.SURGE], namespace, restrict_to),
        *_role("lease", permissions.LEASE, namespace, [LEASE_NAMESPACE]),
        *(_role("cordon", (*permissions.CORDON, *permissions.EVENTS), namespace) if cordon else ()),
    ]
    # Any other namespace is the user's, and uninstalling must not delete it.
    if namespace == _NAME:
        objects.insert(0, _object("v1", "Namespace", namespace))
    if image is not None:
        scope = [f"--namespace={name}" for name in restrict_to]
        has_deadline = any(word.partition("=")[0] == "--deadline" for word in args)
        # A pod sees all its node's cores, and each worker adds to the memory that is limited.
        command = [
            "rebalance",
            "--yes",
            "--workers=2",
            *([] if has_deadline else [f"--deadline={_DEADLINE_SECONDS}"]),
            *scope,
            *(["--cordon"] if cordon else []),
            *args,
        ]
        schedule = DEFAULT_SCHEDULE if schedule is None else schedule.strip()
        objects.append(_cron_job(namespace, image, schedule, command))
    return objects


def _object(version: str, kind: str, name: str, namespace: str = "", **rest: object) -> Json:
    metadata = {"name": name, **({"namespace": namespace} if namespace else {})}
    return {"apiVersion": version, "kind": kind, "metadata": metadata, **rest}


def _role(
    purpose: str, rights: Iterable[permissions.Right], home: str, namespaces: Sequence[str] = ()
) -> list[Json]:
    name = f"{_NAME}-{purpose}"
    bindings = [
        _object(
            f"{_RBAC}/v1",
            "RoleBinding" if namespace else "ClusterRoleBinding",
            name,
            namespace,
            roleRef={"apiGroup": _RBAC, "kind": "ClusterRole", "name": name},
            subjects=[{"kind": "ServiceAccount", "name": _NAME, "namespace": home}],
        )
        for namespace in namespaces or [""]
    ]
    return [_object(f"{_RBAC}/v1", "ClusterRole", name, rules=permissions.rules(rights)), *bindings]


def _read(name: str) -> list[Json]:
    return list(yaml.safe_load_all(files(__package__).joinpath(name).read_bytes()))


def _account_policies(home: str) -> Iterator[Json]:
    account = f"request.userInfo.username == 'system:serviceaccount:{home}:{_NAME}'"
    for policy in _read("account.yaml"):
        policy["spec"]["matchConditions"] = [{"name": "from-kubeplace", "expression": account}]
        name = policy["metadata"]["name"]
        binding = {"policyName": name, "validationActions": ["Deny"]}
        yield policy
        yield _object(policy["apiVersion"], f"{policy['kind']}Binding", name, spec=binding)


def _cron_job(namespace: str, image: str, schedule: str, command: list[str]) -> Json:
    if not re.fullmatch(r"[\w.:/@-]+", image):
        raise InputError(f"--image {image!r} is not an image name. Write REGISTRY/NAME:TAG.")
    if not _SCHEDULE.fullmatch(schedule):
        raise InputError(
            f"--schedule {schedule!r} is not a cron schedule. Write five fields in quotes, such as"
            f" '{DEFAULT_SCHEDULE}', or a word such as @daily."
        )
    container = {
        "name": _NAME,
        "image": image,
        "command": [_NAME],
        "args": [word.replace("$", "$$") for word in command],  # the kubelet expands $(NAME)
        "resources": {"requests": {"cpu": "1", "memory": "1Gi"}, "limits": {"memory": "4Gi"}},
        "securityContext": {**restricted(), "runAsUser": _USER_ID, "runAsGroup": _USER_ID},
        "volumeMounts": [{"name": "tmp", "mountPath": "/tmp"}],
    }
    # Neither a plan nor an autoscaler may take the pod that is in the middle of a move.
    marks = {
        "kubeplace/pinned": "true",
        OWN_POD: "true",
        "karpenter.sh/do-not-disrupt": "true",
        "cluster-autoscaler.kubernetes.io/safe-to-evict": "false",
    }
    pod = {
        "metadata": {"annotations": marks},
        "spec": {
            "serviceAccountName": _NAME,
            "restartPolicy": "Never",
            "nodeSelector": {"kubernetes.io/os": "linux"},
            "containers": [container],
            "volumes": [{"name": "tmp", "emptyDir": {}}],
        },
    }
    # A run that stopped is not retried: the next one plans afresh.
    job = {"backoffLimit": 0, "activeDeadlineSeconds": _JOB_SECONDS, "template": pod}
    spec = {
        "schedule": schedule,
        "concurrencyPolicy": "Forbid",
        "startingDeadlineSeconds": 600,
        "jobTemplate": {"spec": job},
    }
    return _object("batch/v1", "CronJob", f"{_NAME}-rebalance", namespace, spec=spec)
