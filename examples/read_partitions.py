"""Prints the TfLiteDelegateParams that the runtime hands to the delegate."""

import sys

import blazeface

import tflite_gpu_cffi as tg

with tg.GpuDelegate() as delegate:
    model = sys.argv[1] if len(sys.argv) > 1 else blazeface.MODEL
    tg.Interpreter(model, experimental_delegates=[delegate])
    for params in delegate.partitions:
        print(f"{len(params.nodes_to_replace)} nodes, from {params.nodes_to_replace[0]}")
        print(f"  reads {len(params.input_tensors)} tensors, writes {list(params.output_tensors)}")
    for node in delegate.report.reasons:
        print(f"On the CPU: node {node.index}, {node.op}: {node.reason}")
