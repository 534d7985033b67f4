//go:build vm

package vmtests

import (
	"fmt"
	"os/exec"
	"strings"
	"time"

	"github.com/incumbent-ha/incumbent/lab/labtest"
	"github.com/incumbent-ha/incumbent/vmtests/vm"
)

// These follow the manuals of Pacemaker and DRBD for two nodes, and set no timeout of
// Corosync's or DRBD's. There is no fence device, which would only add to a takeover.
const (
	corosyncConfig = `totem {
		version: 2
		cluster_name: lab
	}
	quorum {
		provider: corosync_votequorum
		two_node: 1
	}
	logging {
		to_syslog: yes
	}
	nodelist {
		node {
			name: n1
			nodeid: 1
			ring0_addr: n1
		}
		node {
			name: n2
			nodeid: 2
			ring0_addr: n2
		}
	}
`
	drbdConfig = `resource r0 {
		device /dev/drbd0; disk /dev/loop20; flexible-meta-disk /dev/loop21;
		on n1 { address %s:7789; }
		on n2 { address %s:7789; }
	}`
	pacemakerConfig = `<configuration>
	<crm_config><cluster_property_set id="options"><nvpair id="stonith" name="stonith-enabled" value="false"/></cluster_property_set></crm_config>
	<resources>
		<clone id="mirror">
			<meta_attributes id="mirror-meta">
				<nvpair id="promotable" name="promotable" value="true"/><nvpair id="notify" name="notify" value="true"/>
			</meta_attributes>
			<primitive id="drbd" class="ocf" provider="linbit" type="drbd">
				<instance_attributes id="drbd-set"><nvpair id="resource" name="drbd_resource" value="r0"/></instance_attributes>
				<operations>
					<op id="primary" name="monitor" interval="29s" role="Promoted"/><op id="secondary" name="monitor" interval="31s" role="Unpromoted"/>
					<op id="start" name="start" interval="0" timeout="240s"/><op id="promote" name="promote" interval="0" timeout="90s"/>
				</operations>
			</primitive>
		</clone>
		<group id="service">
			<meta_attributes id="service-meta"><nvpair id="stickiness" name="resource-stickiness" value="100"/></meta_attributes>
			<primitive id="files" class="ocf" provider="heartbeat" type="Filesystem">
				<instance_attributes id="files-set">
					<nvpair id="device" name="device" value="/dev/drbd0"/><nvpair id="directory" name="directory" value="/mnt"/><nvpair id="fstype" name="fstype" value="ext4"/>
				</instance_attributes>
			</primitive>
			<primitive id="workload" class="ocf" provider="heartbeat" type="anything">
				<instance_attributes id="workload-set">
					<nvpair id="binfile" name="binfile" value="/state/workload"/>
					<nvpair id="arguments" name="cmdline_options" value="--dir /none --tick 200ms --ledger /mnt/ledger"/>
				</instance_attributes>
			</primitive>
		</group>
	</resources>
	<constraints>
		<rsc_colocation id="together" rsc="service" with-rsc="mirror" with-rsc-role="Promoted" score="INFINITY"/>
		<rsc_order id="after" first="mirror" first-action="promote" then="service" then-action="start"/>
	</constraints>
</configuration>`

	installPacemaker = `until [ -e /dev/disk/by-id/virtio-pacemaker ]; do sleep 0.1; done
		mount -o ro /dev/disk/by-id/virtio-pacemaker /opt; mount -t overlay -o lowerdir=/usr:/opt usr /usr
		echo haclient:x:900: >>/etc/group; echo hacluster:x:900:900::/var/lib/pacemaker:/bin/false >>/etc/passwd
		install -d -o hacluster -g haclient /var/log/pacemaker /var/lib/pacemaker /var/lib/pacemaker/cib /var/lib/pacemaker/cores /var/lib/pacemaker/pengine
		mkdir -p /var/lib/corosync /run/resource-agents`
	startPacemaker = "corosync; setsid --fork pacemakerd >/dev/null 2>&1"
)

func (t trial) bootForPacemaker(node string) {
	machine := t.machines[node]
	machine.Cut()
	machine.On()
	machine.Write("/etc/corosync/corosync.conf", []byte(corosyncConfig))
	machine.Write("/etc/drbd.conf", fmt.Appendf(nil, "global { usage-count no; }\n"+drbdConfig, t.host("n1").IPv4(), t.host("n2").IPv4()))
	machine.Run("systemctl start disks\n" + installPacemaker)
}

func (t trial) pacemakerTakeovers() {
	folder, err := exec.Command("./pacemaker.sh").Output()
	t.must(err)
	t.each(t.nodes(), func(node string) {
		machine := t.machines[node]
		machine.Copy("/state", labtest.Program(t.t, "workload"))
		machine.Run("sync")
		machine.Disks = append(machine.Disks, vm.NewDisk(t.t, "pacemaker", 1<<30, strings.TrimSpace(string(folder))))
		t.bootForPacemaker(node)
		machine.Run(handDisk + "; sync; drbdadm up r0")
	})
	t.run("n1", formatFresh+"; drbdsetup secondary 0")
	t.each(t.nodes(), func(node string) { t.run(node, "drbdadm down r0; "+startPacemaker) })
	t.awaitPacemaker("n1")
	t.machines["n1"].Pipe([]byte(pacemakerConfig), "cibadmin --modify --allow-create --scope configuration --xml-pipe")

	for death := 1; ; death++ {
		t.awaitPacemaker("n1", "grep -q 'Connected.*UpToDate/UpToDate' /proc/drbd")
		var serving []string
		began := time.Now()
		t.await("a write", func() error {
			if serving = t.client.writersSince(began); len(serving) == 0 {
				return fmt.Errorf("none since %v", began)
			}
			return nil
		})
		holder, peer := serving[0], t.other(serving[0])
		t.add("pacemaker", t.outage(holder, peer))
		if death >= *deaths {
			return
		}
		t.bootForPacemaker(holder)
		t.run(holder, "modprobe --all drbd loop; cd "+handDir+"; losetup --direct-io=on /dev/loop20 data; losetup --direct-io=on /dev/loop21 meta; "+startPacemaker)
	}
}

// awaitPacemaker waits until the conditions hold on a node, both nodes are members, and nothing is left to do.
func (t trial) awaitPacemaker(node string, conditions ...string) {
	conditions = append(conditions, "crm_mon -1 2>&1 | grep -q 'Online: . n1 n2 '", "crm_resource --wait")
	t.run(node, "until "+strings.Join(conditions, " && ")+"; do sleep 2; done")
}
