"""Judges a pod by the Pod Security Standards, as its namespace's labels enforce them."""

from collections.abc import Iterator, Mapping

from kubeplace.models.snapshot import Json

ENFORCE = "pod-security.kubernetes.io/enforce"

_APPARMOR = "container.apparmor.security.beta.kubernetes.io/"
_CONFINED = (None, "RuntimeDefault", "Localhost")
_CAPABILITIES = {"AUDIT_WRITE", "CHOWN", "DAC_OVERRIDE", "FOWNER", "FSETID", "KILL", "MKNOD"}
_CAPABILITIES |= {"NET_BIND_SERVICE", "SETFCAP", "SETGID", "SETPCAP", "SETUID", "SYS_CHROOT"}
_VOLUMES = {"name", "configMap", "csi", "downwardAPI", "emptyDir", "ephemeral", "image"}
_VOLUMES |= {"persistentVolumeClaim", "projected", "secret"}
_HANDLERS = ("livenessProbe", "readinessProbe", "startupProbe")
# Each with the minor version of the standard that first allows it.
_SELINUX_TYPES = {"": 0, "container_t": 0, "container_init_t": 0, "container_kvm_t": 0}
_SELINUX_TYPES |= {"container_engine_t": 31}
_SYSCTLS = {
    "kernel.shm_rmid_forced": 0,
    "net.ipv4.ip_local_port_range": 0,
    "net.ipv4.ip_unprivileged_port_start": 0,
    "net.ipv4.ping_group_range": 0,
    "net.ipv4.tcp_syncookies": 0,
    "net.ipv4.ip_local_reserved_ports": 27,
    "net.ipv4.tcp_fin_timeout": 29,
    "net.ipv4.tcp_keepalive_intvl": 29,
    "net.ipv4.tcp_keepalive_probes": 29,
    "net.ipv4.tcp_keepalive_time": 29,
    "net.ipv4.tcp_rmem": 32,
    "net.ipv4.tcp_wmem": 32,
}
_LATEST = 34  # the newest standard that this module knows


def violations(pod: Json, namespace_labels: Mapping[str, str]) -> list[str]:
    """Name the fields for which the API server would refuse to create a pod like this one."""
    level = namespace_labels.get(ENFORCE, "privileged")
    if level == "privileged":
        return []
    minor = namespace_labels.get(f"{ENFORCE}-version", "").removeprefix("v1.")
    version = int(minor) if minor.isdecimal() else _LATEST
    spec = pod["spec"]
    containers = [*spec["containers"], *spec.get("initContainers", ())]
    checks = [*_baseline(pod, containers, version)]
    if level != "baseline":
        checks += _restricted(spec, containers, version)
    return list(dict.fromkeys(field for field, broken in checks if broken))


def _baseline(pod: Json, containers: list[Json], version: int) -> Iterator[tuple[str, object]]:
    """Yield each field, with a value that is true if the field breaks the standard."""
    spec = pod["spec"]
    for field in ("hostNetwork", "hostPID", "hostIPC"):
        yield field, spec.get(field)
    yield "hostPath", any("hostPath" in volume for volume in spec.get("volumes", ()))
    for key, value in pod["metadata"].get("annotations", {}).items():
        if key.startswith(_APPARMOR):
            yield key, value not in ("", "runtime/default") and not value.startswith("localhost/")
    for container in containers:
        yield "hostPort", any(port.get("hostPort") for port in container.get("ports", ()))
        hooks = container.get("lifecycle", {})
        handlers = [container.get(name, {}) for name in _HANDLERS]
        handlers += [hooks.get(name, {}) for name in ("postStart", "preStop")]
        hosts = (h.get(kind, {}).get("host") for h in handlers for kind in ("httpGet", "tcpSocket"))
        yield "the host of a probe or hook", version >= 34 and any(hosts)
    for context in (one.get("securityContext", {}) for one in (spec, *containers)):
        yield "privileged", context.get("privileged")
        yield "hostProcess", context.get("windowsOptions", {}).get("hostProcess")
        yield "capabilities", set(context.get("capabilities", {}).get("add", ())) - _CAPABILITIES
        yield "procMount", context.get("procMount", "Default") != "Default"
        for field in ("appArmorProfile", "seccompProfile"):
            yield field, context.get(field, {}).get("type") not in _CONFINED
        selinux = context.get("seLinuxOptions", {})
        unknown = _SELINUX_TYPES.get(selinux.get("type", ""), version + 1) > version
        yield "seLinuxOptions", unknown or selinux.get("user") or selinux.get("role")
        for sysctl in context.get("sysctls", ()):
            yield "sysctls", _SYSCTLS.get(sysctl["name"], version + 1) > version


def _restricted(spec: Json, containers: list[Json], version: int) -> Iterator[tuple[str, object]]:
    yield "volumes", any(volume.keys() - _VOLUMES for volume in spec.get("volumes", ()))
    shared = spec.get("securityContext", {})
    for own in (container.get("securityContext", {}) for container in containers):
        context = shared | own
        yield "runAsNonRoot", not context.get("runAsNonRoot") or shared.get("runAsNonRoot") is False
        yield "runAsUser", version >= 23 and 0 in (shared.get("runAsUser"), own.get("runAsUser"))
        if version >= 25 and spec.get("os", {}).get("name") == "windows":
            continue
        escalates = own.get("allowPrivilegeEscalation") is not False
        yield "allowPrivilegeEscalation", version >= 8 and escalates
        yield "seccompProfile", version >= 19 and "seccompProfile" not in context
        capabilities = own.get("capabilities", {})
        added = set(capabilities.get("add", ())) - {"NET_BIND_SERVICE"}
        yield "capabilities", version >= 22 and (added or "ALL" not in capabilities.get("drop", ()))
