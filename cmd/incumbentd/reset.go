package main

import (
	"context"
	"encoding/json"
	"os"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/controller"
	"github.com/incumbent-ha/incumbent/controller/records"
	"github.com/incumbent-ha/incumbent/daemon"
	"github.com/incumbent-ha/incumbent/daemon/host/enroll"
	"github.com/incumbent-ha/incumbent/daemon/host/retire"
)

func reset(o daemon.Options, dryRun bool) error {
	host, err := enroll.LocalHost(o.StateDir, o.ConfigPath)
	if err != nil {
		return err
	}
	r := retire.Reset{Host: host, Paths: o.Paths, Records: records.FileName, Backup: controller.BackupOf}
	var result api.Reset
	if dryRun {
		result, err = r.Plan()
	} else {
		result, err = r.Run(context.Background())
	}
	if err != nil {
		return err
	}
	return json.NewEncoder(os.Stdout).Encode(result)
}
