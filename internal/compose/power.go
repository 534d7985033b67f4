package compose

import (
	"bytes"
	"cmp"
	"encoding/json"
	"strconv"

	"github.com/compose-spec/compose-go/v2/types"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/internal/userfile"
)

// power converts what a service may do to its host. The policy's own check says which of that needs allowUnfenced.
func (c *converter) power(at string, from types.ServiceConfig, s *api.Service) {
	s.Privileged = from.Privileged
	modes := map[string]string{api.NamespacePID: from.Pid, api.NamespaceCgroup: from.Cgroup, api.NamespaceIPC: from.Ipc, api.NamespaceUTS: from.Uts}
	for _, namespace := range sorted(modes) {
		if mode := modes[namespace]; mode == "host" {
			s.HostNamespaces = append(s.HostNamespaces, namespace)
		} else if mode != "" {
			c.refuse(at+"."+namespace, "remove it, or write host")
		}
	}
	for _, d := range from.Devices {
		s.Devices = append(s.Devices, api.Device{Source: d.Source, Target: cmp.Or(d.Target, d.Source), Permissions: cmp.Or(d.Permissions, "rwm")})
	}
	for _, option := range from.SecurityOpt {
		c.securityOption(at+".security_opt", option, s)
	}
}

func (c *converter) securityOption(at, option string, s *api.Service) {
	key, value := api.CutSecurityOption(option)
	on, notBool := strconv.ParseBool(cmp.Or(value, "true"))
	switch {
	case key == "no-new-privileges" && notBool == nil:
		s.NoNewPrivileges = on
	case key == "apparmor" && value == "docker-default":
		s.AppArmor = ""
	case key == "apparmor" && value != "":
		s.AppArmor = value
	case key == "label":
		s.SELinux = append(s.SELinux, value)
	case key == "systempaths" && value == api.Unconfined:
		s.Unmasked = true
	case key == "seccomp" && value == "builtin":
		s.Seccomp = ""
	case key == "seccomp" && value == api.Unconfined:
		s.Seccomp = value
	case key == "seccomp" && value != "":
		s.Seccomp = c.seccompProfile(at, value)
	default:
		c.refuse(at, "remove "+strconv.Quote(option))
	}
}

// seccompProfile reads the file here, as Compose does, so that no candidate needs it.
func (c *converter) seccompProfile(at, name string) string {
	name = from(c.source.WorkingDir, name)[0]
	var compact bytes.Buffer
	switch text, err := userfile.ReadUpTo(name, api.MaxSeccompSize); {
	case err != nil:
		c.bad.Check(at, err)
	case len(text) > api.MaxSeccompSize:
		c.bad.Add(at, "%s is larger than the limit of %v", name, api.Bytes(api.MaxSeccompSize))
	case json.Compact(&compact, text) != nil:
		c.bad.Add(at, "%s is not JSON, as a seccomp profile is", name)
	}
	return compact.String()
}
