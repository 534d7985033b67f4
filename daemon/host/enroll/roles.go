package enroll

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/internal/cluster"
	"github.com/incumbent-ha/incumbent/internal/config"
)

// Follow writes to the config what was granted between two entries of the
// roster, so that nobody has to edit it.
func (h Host) Follow(was, is cluster.Member) error {
	roles, addresses := !api.SameRoles(was.Roles, is.Roles), !slices.Equal(was.Addresses, is.Addresses)
	if !roles && !addresses {
		return nil
	}
	cfg, err := h.Config().Load()
	if err != nil {
		return err
	}
	if roles && !api.SameRoles(cfg.Roles, is.Roles) {
		cfg.Roles = is.Roles
	}
	// Other addresses in the config are the user's later word.
	if addresses && slices.Equal(cfg.Advertise, was.Addresses) {
		cfg.Advertise = is.Addresses
	}
	return h.Config().Enrol(cfg)
}

// Ignored says what a config asks for that the roster does not grant, with the command that would.
func Ignored(cfg config.Config, listed cluster.Member) error {
	var said []string
	if AsksOtherRoles(cfg, listed) {
		said = append(said, fmt.Sprintf("its config has the roles %s, and it keeps %s; to change them, run `incumbent node set %s --roles %[1]s` on a controller",
			api.JoinRoles(cfg.Roles), api.JoinRoles(listed.Roles), listed.Name))
	}
	uncertified := func(address string) bool { return !slices.Contains(listed.CertifiedAddresses(), address) }
	if cfg.API.Listen != "" && cfg.API.TLS && slices.ContainsFunc(listed.Addresses, uncertified) {
		said = append(said, fmt.Sprintf("its API certificate lacks an address that it advertises; to grant that, run `incumbent node set %s --advertise %s` on the controller",
			listed.Name, strings.Join(listed.Addresses, ",")))
	}
	if len(said) == 0 {
		return nil
	}
	return errors.New(strings.Join(said, "; "))
}

// AsksOtherRoles reports whether a config has roles that the roster does not give the node.
func AsksOtherRoles(cfg config.Config, listed cluster.Member) bool {
	return len(cfg.Roles) > 0 && !api.SameRoles(cfg.Roles, listed.Roles) && !onlyLacksController(cfg, listed)
}

// onlyLacksController is true of a config that a tool wrote before a plain join or a restore gave the role, with its relay.
func onlyLacksController(cfg config.Config, listed cluster.Member) bool {
	cfg.Roles = append([]api.Role{api.RoleController}, cfg.Roles...)
	return api.SameRoles(cfg.Normalized().Roles, listed.Roles)
}
