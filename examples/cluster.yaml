# Four peers on two machines. On each, start its peers with the same RUMOR_TOKEN:
#   rumord --topology cluster.yaml --name a fashion-mnist.yaml
graph: ring
peers:
  - {name: a, address: "node1:7400"}
  - {name: b, address: "node1:7401"}
  - {name: c, address: "node2:7400"}
  - {name: d, address: "node2:7401"}
