// Package demo shows one takeover in a lab and measures it from outside. It uses
// only what a user could type, and leaves nothing behind.
package demo

import (
	"context"
	"errors"
	"fmt"
	"io"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"github.com/incumbent-ha/incumbent/lab"
	"github.com/incumbent-ha/incumbent/lab/client"
	"github.com/incumbent-ha/incumbent/lab/image"
	"github.com/incumbent-ha/incumbent/lab/trace"
)

// Options say how to run the demo.
type Options struct {
	Lab     string
	Runtime lab.Runtime
	Timing  string
	// Programs are lab.Programs, and Workload is a static build of the test workload.
	Programs map[string]string
	Workload string
	Out      io.Writer
}

const policy = `name: web
image: %s
mounts: ["/lab:/lab"]
unmanagedData: [/lab]
timing: %s
routes: [{listen: 80, port: 8080}]
`

const (
	limit   = 3 * time.Minute
	url     = "http://edge/"
	pace    = 20 * time.Millisecond
	enough  = 50 // answers to see from each holder
	timeout = 10 * time.Second
)

type demo struct {
	Options
	lab   *lab.Lab
	hosts map[string]*lab.Host
}

// Run runs the demo. Two copies at once are an error.
func Run(ctx context.Context, options Options) (err error) {
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	d := &demo{Options: options, hosts: map[string]*lab.Host{}}
	d.step("Starting six hosts in namespaces: ctl, edge, client, and n1 to n3 with %s", d.Runtime)
	spec := lab.Spec{Hosts: lab.Standard(d.Runtime, d.Runtime, d.Runtime), Programs: d.Programs, Ephemeral: true}
	if d.lab, err = lab.Up(ctx, d.Lab, spec); err != nil {
		return err
	}
	defer func() {
		d.step("Removing the lab")
		err = errors.Join(err, d.lab.Down())
	}()
	for _, h := range d.lab.Hosts() {
		d.hosts[h.Name] = h
	}
	if err := d.serve(ctx); err != nil {
		return err
	}
	return d.cutPower(ctx)
}

func (d *demo) serve(ctx context.Context) error {
	d.step("Joining them with `incumbent init` and `incumbent join`")
	archive := filepath.Join(d.lab.Dir(), "workload.tar")
	if err := image.Workload(d.Workload).Save(archive); err != nil {
		return err
	}
	if err := d.lab.Load(ctx, archive); err != nil {
		return err
	}
	if err := d.lab.Form(ctx); err != nil {
		return err
	}
	text := fmt.Sprintf(policy, image.WorkloadTag, d.Timing)
	d.step("Applying this policy")
	d.quote(text)
	if _, err := d.hosts["ctl"].Pipe(ctx, strings.NewReader(text), "incumbent", "apply", "--wait", "-f", "-"); err != nil {
		return err
	}
	var last error
	if lab.Await(ctx, pace, func() bool {
		_, last = client.Who(d.hosts["client"].HTTPClient(timeout), url)
		return last == nil
	}) != nil {
		return fmt.Errorf("the ingress never answered: %w", last)
	}
	return nil
}

func (d *demo) cutPower(ctx context.Context) error {
	load := client.Start(ctx, d.hosts["client"].HTTPClient(timeout), url, pace)
	defer load.Stop()
	first, err := awaitAnswers(ctx, load, "")
	if err != nil {
		return err
	}
	if err := d.showStatus(ctx, "ctl"); err != nil {
		return err
	}
	d.step("A client asks edge for the page %d times a second, and %s answers", time.Second/pace, first)
	d.step("Stopping the controller")
	if err := d.hosts["ctl"].StopService(ctx, lab.ServiceDaemon, syscall.SIGKILL); err != nil {
		return err
	}
	d.step("Cutting the power of %s", first)
	if err := d.hosts[first].Kill(); err != nil {
		return err
	}
	second, err := awaitAnswers(ctx, load, first)
	if err != nil {
		return err
	}
	results := load.Stop()
	d.step("%s answers now", second)
	if err := d.showStatus(ctx, second); err != nil {
		return err
	}
	return d.report(results)
}

// awaitAnswers returns the node, other than the one given, that has answered enough requests.
func awaitAnswers(ctx context.Context, load *client.Load, not string) (string, error) {
	var answers client.Results
	if err := lab.Await(ctx, 100*time.Millisecond, func() bool {
		answers = load.Results().Answered().Where(func(r client.Result) bool { return r.From.Node != not })
		return len(answers) >= enough
	}); err != nil {
		return "", fmt.Errorf("no copy answers (%v): %w", load.Results(), err)
	}
	return answers[len(answers)-1].From.Node, nil
}

func (d *demo) showStatus(ctx context.Context, host string) error {
	out, err := d.hosts[host].Run(ctx, "incumbent", "status", "web")
	if err == nil {
		d.step("%s$ incumbent status web", host)
		d.quote(out)
	}
	return err
}

func (d *demo) report(results client.Results) error {
	runs, err := (&trace.Reader{Dir: d.lab.Dir()}).Read()
	if err != nil {
		return err
	}
	d.step("Measured from the container's own trace, and by the client")
	d.quote(fmt.Sprintf("%v\n"+
		"gap              %.3f s   with no copy running\n"+
		"overlap          %.3f s   with two copies running\n"+
		"outage           %.3f s   with no answer for the client\n"+
		"slowest request  %.3f s   (%d requests, %d failed)\n",
		runs, runs.Gap().Seconds(), runs.Overlap().Seconds(),
		results.Outage().Seconds(), results.Slowest().Seconds(), len(results), len(results.Failed())))
	return runs.Check()
}

func (d *demo) step(format string, args ...any) { fmt.Fprintf(d.Out, "==> "+format+"\n", args...) }

func (d *demo) quote(text string) {
	fmt.Fprintln(d.Out)
	for line := range strings.Lines(text) {
		fmt.Fprintln(d.Out, strings.TrimRight("    "+line, " \n"))
	}
	fmt.Fprintln(d.Out)
}
