# All that Kinema needs to build and test, without root. For the CUDA back end, also have nvcc on PATH.
#
#     micromamba create --file environment.yml && micromamba run --name kinema ./run test
name: kinema
channels:
  - conda-forge
  - nodefaults
dependencies:
  - binutils
  - c-compiler
  - cxx-compiler
  - ccache
  - cmake
  - git
  - ninja
  - pkg-config
  - python >=3.11,<3.15  # those for which python/requirements.txt has wheels
  - pip

  - cli11
  - eigen
  - ffmpeg
  - fmt
  - hdf5
  - libhwy
  - liblzf
  - libpng
  - libsentencepiece
  - libsndfile
  - xxhash
  - libutf8proc
  - libwebp-base
  - nlohmann_json
  - onednn
  - openmpi
  - soxr
  - toml11
  - yaml
  - zlib

  - benchmark
  - gmock
  - gtest
