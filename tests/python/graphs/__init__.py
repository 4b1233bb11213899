"""Random valid graphs of 10^4 to 10^6 elements, checked against PyTorch in float64.

At these sizes weft really tiles, fuses and recomputes. program.py holds a graph as steps, each with
its ONNX nodes and the same function in PyTorch. steps.py and flow.py draw the steps, case.py makes
a model and its expected results, and modes.py runs it. __main__.py tries a range of seeds.
"""
