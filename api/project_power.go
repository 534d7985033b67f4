package api

import (
	"encoding/json"
	"path"
	"slices"
	"strings"
)

// This file says which settings let a container past its fences, and checks those that give it more than the default.

// MaxSeccompSize is several times Docker's default profile.
const MaxSeccompSize = 64 << 10

// The namespaces that a service may share with its host, named as Compose's keys are.
const (
	NamespacePID    = "pid"
	NamespaceCgroup = "cgroup"
	NamespaceIPC    = "ipc"
	NamespaceUTS    = "uts"
)

// SharesWithHost reports whether the service has its host's namespace of that kind.
func (s *Service) SharesWithHost(namespace string) bool {
	return slices.Contains(s.HostNamespaces, namespace)
}

// Writable reports whether a container may write to the device.
func (d Device) Writable() bool { return strings.Contains(d.Permissions, "w") }

var (
	diskName = lazyPattern(`^/dev(/((s|h|v|xv)d[a-z]|(nvme|ng|sg|md|dm-|loop|nbd|rbd|drbd|mmcblk|zd|pmem)[0-9]|(disk|block|mapper|md|zvol|bsg)(/|$))|$)`)
	// memoryName has the devices through which the kernel's own memory, or its disks' tables, can be changed.
	memoryName = lazyPattern(`^/dev/(mem|kmem|port|loop-control|zfs)$`)
)

// IsDisk goes by the name. A node also looks at what the device is.
func (d Device) IsDisk() bool { return diskName().MatchString(path.Clean(d.Source)) }

// CheckDisk says what the policy lacks for a container to write to a disk of its host, or nothing.
// No fence stops such writes, and nothing takes that data to the next holder.
func (p *Policy) CheckDisk(d Device) (lacks string) {
	var add []string
	if !p.AllowUnfenced {
		add = append(add, "`allowUnfenced: true`")
	}
	if !p.Unmanaged(Place{Kind: MountBind, Source: d.Source}) {
		add = append(add, "`unmanagedData: ["+d.Source+"]`")
	}
	if !d.Writable() || len(add) == 0 {
		return ""
	}
	return d.Source + " gives it a disk, whose data no fence guards and no takeover moves; use the policy's `volume`, " +
		"give the device the permission r alone, or add " + strings.Join(add, " and ") + " to the policy"
}

// checkUnfenced refuses what lets a container leave its cgroup, and so its gate and both kills.
// The fences do not rest on AppArmor or SELinux, which many hosts lack, so those may be turned off.
func (p *Policy) checkUnfenced(bad *Invalid, at string, s *Service) {
	refuse := func(has bool, key, what string) {
		if has && !p.AllowUnfenced {
			bad.Add(at+"."+key, "%s could leave its fences and run on after its lease; remove that, or add `allowUnfenced: true` to the policy", what)
		}
	}
	refuse(s.Privileged, "privileged", "a privileged container")
	refuse(s.SharesWithHost(NamespacePID), NamespacePID, "a container among its host's processes")
	refuse(s.SharesWithHost(NamespaceCgroup), NamespaceCgroup, "a container that sees its host's cgroups")
	refuse(s.Seccomp != "", "security_opt", "a container without the default seccomp profile")
	refuse(s.Unmasked, "security_opt", "a container with `systempaths=unconfined`")
	for _, d := range s.Devices {
		refuse(d.Writable() && memoryName().MatchString(path.Clean(d.Source)), "devices", "a container that can write to "+d.Source)
		if lacks := p.CheckDisk(d); d.IsDisk() && lacks != "" {
			bad.Add(at+".devices", "%s", lacks)
		}
	}
}

var (
	devicePermissions = lazyPattern(`^[rwm]{1,3}$`)
	selinuxOption     = lazyPattern(`^(disable|(user|role|type|level|filetype):.+)$`)
)

func (s *Service) checkPower(bad *Invalid, at string) {
	for _, namespace := range s.HostNamespaces {
		bad.OneOf(at+".hostNamespaces", namespace, NamespacePID, NamespaceCgroup, NamespaceIPC, NamespaceUTS)
	}
	if s.SharesWithHost(NamespaceUTS) && s.Hostname != "" {
		bad.Add(at+".hostname", "with `uts: host` it has its host's name; remove one")
	}
	for _, d := range s.Devices {
		if !path.IsAbs(d.Source) || !path.IsAbs(d.Target) || !devicePermissions().MatchString(d.Permissions) {
			bad.Add(at+".devices", "%q is not a device; write it like /dev/ttyUSB0:/dev/ttyUSB0:rw", d.Source+":"+d.Target+":"+d.Permissions)
		}
	}
	for _, option := range s.SELinux {
		if !selinuxOption().MatchString(option) {
			bad.Add(at+".security_opt", "%q is not a label option; write it like label=disable or label=type:spc_t", option)
		}
	}
	// Docker would read the profile only at the start of a takeover.
	var profile struct{ DefaultAction string }
	if s.Seccomp != "" && s.Seccomp != Unconfined && (json.Unmarshal([]byte(s.Seccomp), &profile) != nil || profile.DefaultAction == "") {
		bad.Add(at+".security_opt", "its seccomp profile is not JSON with a defaultAction")
	}
}

func (p *Policy) unfencedRisk() []Reason {
	if !p.AllowUnfenced {
		return nil
	}
	return []Reason{{
		Code: CodeUnfenced, NodeIDs: []string{}, RelayIDs: []string{},
		Message: "`allowUnfenced: true` accepts containers that can leave their fences; one that does may run on, and write, beside the next copy",
	}}
}

// CutSecurityOption parts an option's key from its value as dockerd does: at a colon only where there is no equals sign.
func CutSecurityOption(option string) (key, value string) {
	key, value, found := strings.Cut(option, "=")
	if !found {
		key, value, _ = strings.Cut(option, ":")
	}
	return key, value
}
