package main

import (
	"context"
	"path/filepath"

	"github.com/weft/weft/cluster"
	"github.com/weft/weft/internal/llm/models"
	"github.com/weft/weft/internal/llm/nn"
	"github.com/weft/weft/internal/llm/schedule"
)

// ownCoordinator runs a model from this process, for the cases that supply their own draft tokens.
type ownCoordinator struct {
	cluster *cluster.Cluster
	model   *models.Model
}

// coordinate starts a worker on each host, which reads the model where it lies, and joins them.
func (r rig) coordinate(ctx context.Context, running *servers, path string, config cluster.Config, hosts ...host) (ownCoordinator, error) {
	for i := range hosts {
		hosts[i].flags = []string{"--cache-size", "0", "--models-dir", filepath.Dir(path)}
	}
	seed, err := r.startCluster(ctx, running, hosts...)
	if err != nil {
		return ownCoordinator{}, err
	}
	config.Join, config.CacheDir = []string{seed}, r.memoDir()
	c, err := cluster.Join(ctx, config)
	if err != nil {
		return ownCoordinator{}, err
	}
	m, err := models.Open(path, models.Options{})
	if err != nil {
		c.Close()
		return ownCoordinator{}, err
	}
	return ownCoordinator{c, m}, nil
}

// compile returns a program that ends with the cluster. Programs share their weights on the workers.
func (c ownCoordinator) compile(ctx context.Context, limits nn.Limits) (schedule.Program, *nn.Network, error) {
	network, err := c.model.Build(limits)
	if err != nil {
		return nil, nil, err
	}
	program, err := c.cluster.Compile(ctx, network.Graph)
	if err != nil {
		return nil, nil, err
	}
	return program, network, nil
}

func (c ownCoordinator) close() {
	c.model.Close()
	c.cluster.Close()
}
