name: rumor
channels:
  - conda-forge
  - nodefaults
dependencies:
  # Build
  - cxx-compiler=2.0
  - gxx=15
  - cmake=4
  - ninja=1.13
  - ccache=4
  # Engine
  - libgrpc=1.83
  - libprotobuf=7.35
  - libboost-devel=1.91
  - libhwy=1.4
  - eigen=5.0
  - openssl=3
  - yaml-cpp=0.8
  - cli11=2
  - spdlog=1.17
  - prometheus-cpp=1.3
  - nlohmann_json=3.12
  - xxhash=0.8
  - zlib=1.3
  # Training
  - python=3.12
  - pytorch-cpu=2.13
  - libtorch=2.13
  - numpy=2
  - nanobind=2
  # Tests and lint
  - gtest=1.17
  - gmock=1.17
  - benchmark=1.9
  - pytest=9
  - pytest-xdist=3
  - safetensors=0.8
  - openmpi=5
  - prometheus=2
  - networkx=3
  - matplotlib-base=3
  - clang-format=22.1
  - clang-tools=22.1
  - clang-22=22.1  # The built-in headers that clang-tidy reads.
  - ruff=0.16
  - mypy=1.20
  # PyPI's builds carry a gRPC and protobuf of their own, and must work beside ours.
  - pip
  - pip:
      - grpcio~=1.76
      - protobuf~=6.33
