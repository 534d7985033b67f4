package sim

import (
	"testing"
	"time"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/daemon/agent"
)

var drivers = []string{api.DriverReservation, api.DriverExec, api.DriverShared}

func withVolume(driver string, l layout) layout {
	l.driver = driver
	return l
}

// writing sees a copy acknowledge a write.
func (s rig) writing(c copyOn) {
	kept := &s.policies[0].kept[0]
	before := kept.writes
	s.until(2*s.hold(), 10*ms, "the copy writes", func() bool { return kept.writes > before && kept.host == c.host })
}

// doing reports whether a command for the volume is under way.
func (p *placement) doing(op agent.Op) bool {
	return len(p.volume.tasks) > 0 && p.volume.tasks[0].Op == op
}

func TestWritesFollowTheLeaseThroughAPowerCutAndBack(t *testing.T) {
	for _, driver := range drivers {
		play(t, 5, withVolume(driver, hosts(3, ordinary)), func(s rig) {
			first := s.serving(3*s.hold(), 1)
			s.writing(first)
			first.host.powerOff()
			second := s.serving(4*s.hold(), 2)
			s.writing(second)
			first.host.powerOn()
			shutDown(s.world, second.host)
			s.writing(s.serving(4*s.hold(), 1))
		})
	}
}

func TestDaemonRestartKeepsTheMountAndTheCopy(t *testing.T) {
	play(t, 5, withVolume(api.DriverExec, hosts(3, ordinary)), func(s rig) {
		holder := s.serving(3*s.hold(), 1)
		s.keeps(holder, s.hold())
		s.restart(1)
		s.keeps(holder, 2*s.hold())
		s.require(s.stats[Mounts] == 1, "%d mounts", s.stats[Mounts])
		s.writing(holder)
	})
}

// With no fence at the storage, only the discard keeps old pages off the disk.
func TestCutOffHolderThatCannotUnmountWritesNothingBack(t *testing.T) {
	play(t, 5, withVolume(api.DriverShared, hosts(3, ordinary)), func(s rig) {
		first := s.serving(3*s.hold(), 1)
		s.writing(first)
		first.host.storageHung++
		isolate(s.world, first.host)
		s.writing(s.serving(4*s.hold(), 2))
		first.host.storageHung--
		first.host.unblock()
		s.until(s.hold(), 10*ms, "n1 has unmounted", func() bool { return first.volume.mount == nil })
	})
}

func TestVolumeThatStaysMountedIsNotReleased(t *testing.T) {
	play(t, 5, withVolume(api.DriverReservation, hosts(3, ordinary)), func(s rig) {
		first := s.serving(3*s.hold(), 1)
		first.host.mountsBusy++
		shutDown(s.world, first.host)
		s.writing(s.serving(5*s.hold(), 2))
		s.require(first.volume.mount != nil, "n1 has unmounted")
	})
}

// By its own clock the woken host still has its lease, and no peer tells it otherwise.
func TestHostThatWakesBeforeOrAfterItsAttachMountsNothing(t *testing.T) {
	for name, moment := range map[string]func(*placement) bool{
		"before it asks": func(p *placement) bool { return p.doing(agent.OpAttach) },
		"after it asks":  func(p *placement) bool { return p.policy.storage.busyUntil[0] > 0 },
	} {
		t.Run(name, func(t *testing.T) {
			play(t, 10, withVolume(api.DriverExec, hosts(3, ordinary)), func(s rig) {
				late, storage := s.placement(1), s.policies[0].storage
				s.until(s.hold(), ms/4, "n1 is attaching", func() bool { return late.doing(agent.OpAttach) })
				storage.delay = 10 * time.Second
				s.until(s.hold(), ms/4, "the moment has come", func() bool { return moment(late) })
				storage.delay = 0
				late.host.freeze(stopped)
				isolate(s.world, late.host)
				s.writing(s.serving(4*s.hold(), 2))
				s.wait(10 * time.Second)
				late.host.thaw()
				s.wait(2 * s.hold())
				s.require(late.volume.mount == nil && !late.volume.attached, "n1 has kept the disk")
				s.writing(s.serving(4*s.hold(), 2))
			})
		})
	}
}

func TestHostWhoseDeviceIsAnotherDiskStartsNothing(t *testing.T) {
	play(t, 10, withVolume(api.DriverReservation, hosts(3, ordinary)), func(s rig) {
		first := s.serving(3*s.hold(), 1)
		s.writing(first)
		s.node(2).misnamed++
		first.host.powerOff()
		s.until(5*s.hold(), 10*ms, "n2 has tried twice", func() bool { return s.stats[WrongDisks] > 1 })
		s.require(s.stats[Starts] == 1 && s.stats[Mounts] == 1, "n2 has used the disk")
		first.host.powerOn()
		s.writing(s.serving(4*s.hold(), 1))
	})
}
