package server

import "github.com/incumbent-ha/incumbent/api"

func (f *fake) Reload(ctx) (api.Reloaded, error) { return did[api.Reloaded](f, "Reload") }
