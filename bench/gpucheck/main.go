// Gpucheck is the part of the bundle from "make gpu-check" that is not a test
// binary; check.sh runs it.
//
//	gpucheck gpus     lists the GPUs, or says why there is none
//	gpucheck models   compares models that are split over workers with the CPU
//	gpucheck speeds   reads the output of the CUDA benchmarks and of cublas.py
//
// A wrong result or a missed target is exit 1.
package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"strings"

	"github.com/weft/weft/devices/cuda"
)

func main() {
	log.SetFlags(0)
	err := errors.New("usage: gpucheck gpus | gpucheck models | gpucheck speeds < BENCHMARKS")
	switch strings.Join(os.Args[1:], " ") {
	case "gpus":
		err = listGPUs()
	case "models":
		err = checkModels(context.Background(), os.Stdout)
	case "speeds":
		err = reportSpeeds(os.Stdin, os.Stdout)
	}
	if err != nil {
		log.Fatal(err)
	}
}

func listGPUs() error {
	count, err := cuda.Count()
	if err != nil {
		return err
	}
	for index := range count {
		device, err := cuda.Open(index)
		if err != nil {
			return err
		}
		info := device.Info()
		fmt.Printf("%s: %s, %s, %d MiB free\n", info.Name, info.Description, info.Tier, info.FreeMemory>>20)
		if err := device.Close(); err != nil {
			return err
		}
	}
	return nil
}
