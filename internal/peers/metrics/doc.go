// Package metrics tests Stats.WritePrometheus with Prometheus's own parser.
package metrics
