// SPDX-License-Identifier: Apache-2.0 OR GPL-2.0-only

//go:build ignore

/* The kernel kill: a timer that kills one cgroup's processes at the deadline.
 * It is an object of its own because kernels before 6.13 cannot load it.
 *
 * On x86 some kernels send a signal only while a user's process is on the
 * processor, which on an idle host the timer seldom finds. Where the kernel has
 * task work, a thread that could not be signalled is woken to sweep in the timer's
 * place. TASK_WORK is the release whose name for that call the object is built with. */
#include "lease.h"

#define KFUNC __attribute__((section(".ksyms")))
#define US 1000ULL
#define MS 1000000ULL

enum { CLOCK_BOOTTIME = 7, SIGKILL = 9, BPF_TASK_ITER_ALL_THREADS = 1, PF_EXITING = 4 };
enum pid_type { PIDTYPE_PID, PIDTYPE_TGID };

/* The kernel matches these by name, and the loader finds the fields that are read. */
struct cgroup { int opaque; };
struct task_struct { unsigned int flags; int pid; } __attribute__((preserve_access_index));
struct bpf_iter_task { __u64 opaque[3]; } __attribute__((aligned(8)));

extern struct cgroup *bpf_cgroup_from_id(__u64 id) KFUNC;
extern void bpf_cgroup_release(struct cgroup *cgroup) KFUNC;
extern long bpf_task_under_cgroup(struct task_struct *task, struct cgroup *ancestor) KFUNC;
extern int bpf_iter_task_new(struct bpf_iter_task *it, struct task_struct *task, unsigned int flags) KFUNC;
extern struct task_struct *bpf_iter_task_next(struct bpf_iter_task *it) KFUNC;
extern void bpf_iter_task_destroy(struct bpf_iter_task *it) KFUNC;
extern struct task_struct *bpf_task_acquire(struct task_struct *task) KFUNC;
extern void bpf_task_release(struct task_struct *task) KFUNC;
extern int bpf_send_signal_task(struct task_struct *task, int sig, enum pid_type type, __u64 value) KFUNC;
extern void bpf_rcu_read_lock(void) KFUNC;
extern void bpf_rcu_read_unlock(void) KFUNC;

struct bpf_task_work { __u64 opaque; } __attribute__((aligned(8)));
struct bpf_map { int opaque; };
typedef int (*task_work_callback)(struct bpf_map *map, void *key, void *value);
#if TASK_WORK == 700
extern int bpf_task_work_schedule_signal(struct task_struct *task, struct bpf_task_work *work, void *map, task_work_callback run) KFUNC;
#define run_in_task bpf_task_work_schedule_signal
#elif TASK_WORK == 618
extern int bpf_task_work_schedule_signal_impl(struct task_struct *task, struct bpf_task_work *work, void *map, task_work_callback run, void *unused) KFUNC;
#define run_in_task(...) bpf_task_work_schedule_signal_impl(__VA_ARGS__, NULL)
#endif

volatile const __u64 cgroup_id;
/* Unless the loader sets this, matches are counted and nothing is sent. It is
 * not const, or the verifier would skip the sending in a harmless probe. */
volatile __u8 lethal;

/* Of the first entry all is used, and of the others only the work. A thread that
 * cannot run keeps its entry busy, so threads are spread over several. */
#define KILLERS 16
struct killer {
	struct bpf_timer timer;
	/* A reference, not an id: a lookup by id depends on the cgroup namespace
	 * of whichever task the timer happens to interrupt. */
	struct cgroup __attribute__((btf_type_tag("kptr"))) *cgroup;
	__u64 matches;
	struct bpf_task_work work;
};

struct {
	__uint(type, BPF_MAP_TYPE_ARRAY);
	__uint(max_entries, KILLERS);
	__type(key, __u32);
	__type(value, struct killer);
} killer SEC(".maps");

INLINE struct killer *the_killer(void)
{
	__u32 zero = 0;
	return bpf_map_lookup_elem(&killer, &zero);
}

enum swept { EMPTY, SIGNALLED, REFUSED };

#ifdef TASK_WORK
static int sweep_in_task(struct bpf_map *map, void *key, void *value);

INLINE void wake_to_sweep(struct task_struct *task)
{
	__u32 entry = task->pid & (KILLERS - 1);
	struct killer *k = bpf_map_lookup_elem(&killer, &entry);
	if (k)
		run_in_task(task, &k->work, &killer, sweep_in_task);
}
#else
INLINE void wake_to_sweep(struct task_struct *task) {}
#endif

/* Threads, not processes: a leader that has exited takes no signal, while its
 * other threads run on. */
INLINE enum swept sweep(struct killer *k, struct lease *l, __u64 now, _Bool in_timer)
{
	struct bpf_iter_task it;
	struct task_struct *task;
	enum swept swept = EMPTY;

	bpf_rcu_read_lock();
	struct cgroup *cgroup = k->cgroup;
	if (cgroup) {
		bpf_iter_task_new(&it, NULL, BPF_TASK_ITER_ALL_THREADS);
		while ((task = bpf_iter_task_next(&it))) {
			if (!bpf_task_under_cgroup(task, cgroup))
				continue;
			/* This task may have started under a lease written since the walk began. */
			if (now < read_deadline(l))
				break;
			k->matches++;
			if (swept == EMPTY)
				swept = SIGNALLED;
			if (lethal && (task = bpf_task_acquire(task))) {
				if (bpf_send_signal_task(task, SIGKILL, PIDTYPE_TGID, 0) && !(task->flags & PF_EXITING)) {
					swept = REFUSED;
					if (in_timer)
						wake_to_sweep(task);
				}
				bpf_task_release(task);
			}
		}
		bpf_iter_task_destroy(&it);
	}
	bpf_rcu_read_unlock();
	return swept;
}

#ifdef TASK_WORK
/* It can run late, and is harmless then, since a sweep reads the deadline afresh. */
static int sweep_in_task(struct bpf_map *map, void *key, void *value)
{
	struct killer *k = the_killer();
	struct lease *l = the_lease();
	if (k && l)
		sweep(k, l, bpf_ktime_get_boot_ns(), 0);
	return 0;
}
#endif

INLINE __u64 clamp(__u64 value, __u64 low, __u64 high)
{
	return value < low ? low : value > high ? high : value;
}

static int fire(void *map, __u32 *key, struct killer *k)
{
	struct lease *l = the_lease();
	if (!l)
		return 0;
	__u64 now = bpf_ktime_get_boot_ns();
	__u64 deadline = read_deadline(l);

	if (deadline == FOREVER)
		return 0;
	enum swept swept = now < deadline ? EMPTY : sweep(k, l, now, 1);
	if (now < deadline) {
		bpf_timer_start(&k->timer, deadline - now, 0);
	} else if (swept == REFUSED) {
		/* A processor sends one signal at a time, or for now none. Try again soon,
		 * with at most a tenth of the processor. */
		bpf_timer_start(&k->timer, clamp(10 * (bpf_ktime_get_boot_ns() - now), 200 * US, 100 * MS), 0);
	} else if (deadline) {
		/* A start can be late, so sweep on, ever more slowly, until the daemon
		 * is back and closes the lease. */
		bpf_timer_start(&k->timer, clamp((now - deadline) / 2, swept ? MS : 10 * MS, 1000 * MS), 0);
	} else if (swept) {
		bpf_timer_start(&k->timer, 100 * MS, 0);
	}
	/* A start above may have overwritten the one that kill_arm made for a newer deadline. */
	if (read_deadline(l) != deadline)
		bpf_timer_start(&k->timer, 0, 0);
	return 0;
}

enum verdict { DONE, NO_SUCH_CGROUP, HOLDS_CALLER, NO_TIMER };

/* Run once. Every cgroup that holds the caller is refused, and so is the root,
 * which holds everything. Only a program that may sleep can lead to task work. */
SEC("syscall")
int kill_bind(void *unused)
{
	struct killer *k = the_killer();
	if (!k)
		return NO_TIMER;
	struct cgroup *cgroup = cgroup_id ? bpf_cgroup_from_id(cgroup_id) : NULL;
	if (!cgroup)
		return NO_SUCH_CGROUP;
	if (bpf_task_under_cgroup(bpf_get_current_task_btf(), cgroup)) {
		bpf_cgroup_release(cgroup);
		return HOLDS_CALLER;
	}
	cgroup = bpf_kptr_xchg(&k->cgroup, cgroup);
	if (cgroup)
		bpf_cgroup_release(cgroup);
	if (bpf_timer_init(&k->timer, &killer, CLOCK_BOOTTIME) || bpf_timer_set_callback(&k->timer, fire))
		return NO_TIMER;
	return DONE;
}

/* Run after each write of the lease, unless that only puts off a deadline
 * still to come. The timer fires at once and reads it. */
SEC("tc")
int kill_arm(struct __sk_buff *skb)
{
	struct killer *k = the_killer();
	return k && !bpf_timer_start(&k->timer, 0, 0) ? DONE : NO_TIMER;
}
