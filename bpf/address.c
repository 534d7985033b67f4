// SPDX-License-Identifier: Apache-2.0 OR GPL-2.0-only

//go:build ignore

/* The address filter, on tc. After the deadline the host neither hears
 * nor sends ARP, neighbour discovery or IP for the floating address. Cgroup
 * programs see none of what the kernel answers by itself.
 *
 * Before the deadline it also keeps new clients from a copy that is not ready. */
#include "lease.h"

enum { NEXT = -1, DROP = 2 };
enum { ETH_IP = 0x0008, ETH_ARP = 0x0608, ETH_IPV6 = 0xdd86 }; /* in network order */
enum { ICMP = 1, TCP = 6, UDP = 17, IPV6_FRAGMENT = 44, ICMPV6 = 58, SCTP = 132 };
enum { SOLICITATION = 135, ADVERTISEMENT = 136 };
enum { TCP_FLAGS = 13, SYN = 0x02, ACK = 0x10 };

/* Offsets in an Ethernet frame. */
enum {
	ARP_SENDER = 14 + 14, ARP_TARGET = 14 + 24,
	IP_HEADER = 14, IP_SOURCE = 14 + 12, IP_DESTINATION = 14 + 16,
	IPV6_NEXT = 14 + 6, IPV6_SOURCE = 14 + 8, IPV6_DESTINATION = 14 + 24, IPV6_PAYLOAD = 14 + 40,
	ND_TYPE = 14 + 40, ND_TARGET = 14 + 48,
};

volatile const __u8 ipv6;
/* An IPv4 address is mapped, so it is the last word. */
volatile const __u32 address[4];

/* A change to this layout needs a new pin name: see gate/address. */
enum {
	SHUT_UNTIL, /* on bpf_ktime_get_boot_ns; 0 for a ready copy. The daemon writes it. */
	SPOKE,      /* 1 once the host has sent from the address, if only an announcement */
	READINESS_FIELDS,
};

struct {
	__uint(type, BPF_MAP_TYPE_ARRAY);
	__uint(max_entries, READINESS_FIELDS);
	__type(key, __u32);
	__type(value, __u64);
} readiness SEC(".maps");

struct flow {
	__u32 peer[4];
	__u16 peer_port, own_port;
	__u8 protocol, padding[3];
};

/* The flows, other than TCP, on which the host has sent while the filter was shut. */
struct {
	__uint(type, BPF_MAP_TYPE_LRU_HASH);
	__uint(max_entries, 4096);
	__type(key, struct flow);
	__type(value, __u8);
} asked SEC(".maps");

INLINE int is_ours4(struct __sk_buff *skb, __u32 at)
{
	__u32 found;
	return !bpf_skb_load_bytes(skb, at, &found, sizeof(found)) && found == address[3];
}

INLINE int is_ours6(struct __sk_buff *skb, __u32 at)
{
	__u32 found[4];
	return !bpf_skb_load_bytes(skb, at, found, sizeof(found)) && found[0] == address[0] &&
	       found[1] == address[1] && found[2] == address[2] && found[3] == address[3];
}

INLINE int has_byte(struct __sk_buff *skb, __u32 at, __u8 wanted)
{
	__u8 found;
	return !bpf_skb_load_bytes(skb, at, &found, sizeof(found)) && found == wanted;
}

INLINE int concerns_address(struct __sk_buff *skb, int in)
{
	/* A tagged frame is judged on its VLAN's own interface. */
	if (skb->vlan_present && (skb->vlan_tci & 0xfff))
		return 0;
	if (!ipv6 && skb->protocol == ETH_ARP)
		return is_ours4(skb, in ? ARP_TARGET : ARP_SENDER);
	if (!ipv6 && skb->protocol == ETH_IP)
		return is_ours4(skb, in ? IP_DESTINATION : IP_SOURCE);
	if (!ipv6 || skb->protocol != ETH_IPV6)
		return 0;
	if (is_ours6(skb, in ? IPV6_DESTINATION : IPV6_SOURCE))
		return 1;
	return has_byte(skb, IPV6_NEXT, ICMPV6) && has_byte(skb, ND_TYPE, in ? SOLICITATION : ADVERTISEMENT) &&
	       is_ours6(skb, ND_TARGET);
}

INLINE __u64 *readiness_of(__u32 which)
{
	return bpf_map_lookup_elem(&readiness, &which);
}

INLINE int is_shut(void)
{
	__u64 *until = readiness_of(SHUT_UNTIL);
	return until && *until && bpf_ktime_get_boot_ns() < *until;
}

/* find_payload names a packet's protocol, and gives the offset of that
 * protocol's header, or 0 if the packet has none. A load that fails gives zeros. */
INLINE __u32 find_payload(struct __sk_buff *skb, __u8 *protocol)
{
	__u8 header[10];
	if (skb->protocol == ETH_ARP)
		return 0;
	if (!ipv6) {
		bpf_skb_load_bytes(skb, IP_HEADER, header, 10);
		*protocol = header[9];
		int later_fragment = (header[6] & 0x1f) | header[7];
		return later_fragment ? 0 : IP_HEADER + (header[0] & 0xf) * 4;
	}
	bpf_skb_load_bytes(skb, IPV6_NEXT, protocol, 1);
	if (*protocol != IPV6_FRAGMENT)
		return IPV6_PAYLOAD;
	bpf_skb_load_bytes(skb, IPV6_PAYLOAD, header, 4);
	*protocol = header[0];
	int later_fragment = header[2] | (header[3] & 0xf8);
	return later_fragment ? 0 : IPV6_PAYLOAD + 8;
}

/* read_flow completes a flow, to the same value in both directions. */
INLINE void read_flow(struct __sk_buff *skb, int in, __u32 payload, struct flow *flow)
{
	if (ipv6)
		bpf_skb_load_bytes(skb, in ? IPV6_SOURCE : IPV6_DESTINATION, flow->peer, 16);
	else
		bpf_skb_load_bytes(skb, in ? IP_SOURCE : IP_DESTINATION, flow->peer, 4);
	if (flow->protocol != UDP && flow->protocol != SCTP)
		return;
	__u16 ports[2];
	bpf_skb_load_bytes(skb, payload, ports, sizeof(ports));
	flow->peer_port = ports[!in];
	flow->own_port = ports[in];
}

/* is_news is true of a packet that a copy which is not ready has not asked for. */
INLINE int is_news(struct __sk_buff *skb)
{
	/* A neighbour that gets no answer keeps its client's SYN until the
	 * announcement. One that was sent here and dropped would cost a second. */
	__u64 *spoke = readiness_of(SPOKE);
	if (!spoke || !*spoke)
		return 1;
	struct flow flow = {};
	__u32 payload = find_payload(skb, &flow.protocol);
	if (!payload || flow.protocol == ICMP || flow.protocol == ICMPV6)
		return 0;
	if (flow.protocol == TCP) {
		__u8 flags;
		bpf_skb_load_bytes(skb, payload + TCP_FLAGS, &flags, sizeof(flags));
		return (flags & (SYN | ACK)) == SYN;
	}
	read_flow(skb, 1, payload, &flow);
	return !bpf_map_lookup_elem(&asked, &flow);
}

/* expect_answer lets in what answers a packet that leaves. */
INLINE void expect_answer(struct __sk_buff *skb)
{
	struct flow flow = {};
	__u32 payload = find_payload(skb, &flow.protocol);
	if (!payload || flow.protocol == TCP)
		return;
	read_flow(skb, 0, payload, &flow);
	__u8 nothing = 0;
	if (!bpf_map_lookup_elem(&asked, &flow))
		bpf_map_update_elem(&asked, &flow, &nothing, 0);
}

SEC("tc")
int address_ingress(struct __sk_buff *skb)
{
	if (!concerns_address(skb, 1))
		return NEXT;
	if (!lease_is_live())
		return DROP;
	return is_shut() && is_news(skb) ? DROP : NEXT;
}

SEC("tc")
int address_egress(struct __sk_buff *skb)
{
	if (!concerns_address(skb, 0))
		return NEXT;
	if (!lease_is_live())
		return DROP;
	__u64 *spoke = readiness_of(SPOKE);
	if (spoke && !*spoke)
		*spoke = 1;
	if (is_shut())
		expect_answer(skb);
	return NEXT;
}
