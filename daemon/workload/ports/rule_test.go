package ports

import (
	"net/netip"
	"strconv"
	"strings"
	"testing"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/internal/cluster"
)

const floating = "192.0.2.10"

// at reads addresses, each with "%DEVICE" or "+" for a published one. "*" is all of both families.
func at(text string) (all []listener) {
	for field := range strings.FieldsSeq(text) {
		var l listener
		field, l.Published = strings.CutSuffix(field, "+")
		field, device, _ := strings.Cut(field, "%")
		l.Protocol, l.Port = api.ProtocolTCP, 80
		l.Address, _ = netip.ParseAddr(field)
		l.Device, _ = strconv.Atoi(device)
		all = append(all, l)
	}
	return all
}

func TestWhoGetsARunningCopysClients(t *testing.T) {
	for _, c := range []struct {
		need, own, strangers string
		taken                bool
	}{
		{"127.0.0.1", "*", "", false},
		{"127.0.0.1", "", "*", true},
		{"127.0.0.1", "0.0.0.0", "127.0.0.1", true},
		{"127.0.0.1", "0.0.0.0", "0.0.0.0", true},
		{"127.0.0.1", "0.0.0.0", "0.0.0.0%1", true},
		{"127.0.0.1", "0.0.0.0", "0.0.0.0%2", false},
		{"127.0.0.1", "0.0.0.0", ":: 127.0.0.53 192.0.2.1", false},
		{"127.0.0.1", "127.0.0.1", "*", false},
		{"127.0.0.1", "127.0.0.1", "*+", true},
		{floating, floating, "127.0.0.1 192.0.2.1", false},
		{floating, "", "127.0.0.1", false},
		{floating, "*", "127.0.0.1", true},
		{floating, "*", floating, true},
		{floating, "*", "0.0.0.0%2", true},
		{floating, "127.0.0.1", "0.0.0.0", true},
		{"2001:db8::10", "0.0.0.0", "::", true},
		{"2001:db8::10", "2001:db8::10", "0.0.0.0", false},
	} {
		s := scene{need: at(c.need)[0].HostPort, device: 2, own: at(c.own), usual: at(c.own), strangers: at(c.strangers)}
		if _, taken := s.intruder(); taken != c.taken {
			t.Errorf("%+v: taken is %v", c, taken)
		}
	}
}

func TestWhatIsInTheWayOfAStart(t *testing.T) {
	for _, c := range []struct {
		need, usual, strangers string
		want                   cluster.Severity
	}{
		{"127.0.0.1", "", "", 0},
		{"127.0.0.1", "", "*", cluster.Blocking},
		{"127.0.0.1", "", "192.0.2.1 127.0.0.1", cluster.Blocking},
		{"127.0.0.1", "", "192.0.2.1", cluster.Doubtful},
		{"127.0.0.1", "", "::", cluster.Doubtful},
		{"127.0.0.1", "0.0.0.0", "::", 0},
		{"127.0.0.1", "127.0.0.1", "192.0.2.1", 0},
		{"127.0.0.1", "*", "192.0.2.1", cluster.Doubtful},
		{floating, "", "0.0.0.0", cluster.Blocking},
		{floating, "", "127.0.0.1", cluster.Doubtful},
		{floating, floating, "127.0.0.1 192.0.2.11", 0},
		{floating, "*", "127.0.0.1", cluster.Blocking},
		{"*+", "", "::1", cluster.Blocking},
		{"0.0.0.0+", "", "::", 0},
		{"127.0.0.1+", "", "192.0.2.1", 0},
		{"127.0.0.1+", "", "*+", cluster.Blocking},
	} {
		s := scene{need: at(c.need)[0].HostPort, usual: at(c.usual), strangers: at(c.strangers)}
		if _, got := s.obstacle(); got != c.want {
			t.Errorf("%+v: got %d", c, got)
		}
	}
}

func TestAPortThatIsDivertedAtOneAddressLeavesTheOthersToAStranger(t *testing.T) {
	for _, c := range []struct {
		need, strangers string
		diverts         bool
		want            cluster.Severity
	}{
		{floating + "+", "0.0.0.0 *", true, 0},
		{floating + "+", "0.0.0.0", false, cluster.Blocking},
		{floating + "+", "0.0.0.0 " + floating, true, cluster.Blocking},
		{floating + "+", "*+", true, cluster.Blocking},
		{"127.0.0.1+", "*", true, cluster.Blocking},
		{"0.0.0.0+", "*", true, cluster.Blocking},
		{"*+", "*", true, cluster.Blocking},
	} {
		s := scene{need: at(c.need)[0].HostPort, strangers: at(c.strangers), diverts: c.diverts}
		if _, got := s.obstacle(); got != c.want {
			t.Errorf("%+v: got %d", c, got)
		}
	}
}

func TestAnotherHostsOwnAddressStandsForAnyOfThisOnes(t *testing.T) {
	const each = floating + " 127.0.0.1 192.0.2.1" // as a DNS server binds them
	for _, c := range []struct {
		habit, strangers string
		want             cluster.Severity
	}{
		{floating + " ::1", "192.0.2.2", 0},
		{"*", "127.0.0.53", cluster.Doubtful},
		{each, "127.0.0.53%1", 0},
		{each, "192.0.2.2", cluster.Doubtful},
		{each, "127.0.0.1", cluster.Blocking},
	} {
		need := at(floating)[0].HostPort
		tenant, habit := new(Host).Tenant("web", nil), Habit{Workload: "v1"}
		for _, l := range at(c.habit) {
			habit.Listeners = append(habit.Listeners, l.HostPort)
		}
		tenant.Learn(habit, []api.HostPort{need})
		s := scene{need: need, usual: tenant.habits.recall("v1", need), strangers: at(c.strangers)}
		if _, got := s.obstacle(); got != c.want {
			t.Errorf("%+v: got %d", c, got)
		}
		if tenant.habits.recall("v2", need) != nil {
			t.Errorf("%+v: it counts for another version", c)
		}
	}
}
