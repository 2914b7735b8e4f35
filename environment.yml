# All that a build needs, for those without root. docs/installing.md has the commands.
name: rayknit
channels: [conda-forge, nodefaults]
dependencies:
  - gxx>=16
  - cmake>=4.4
  - ninja
  - pkg-config
  - cli11
  - eigen
  - fast_float
  - ffmpeg
  - fmt
  - geotiff
  - libarchive=*=lgpl*
  - libdeflate
  - libexif
  - libheif
  - libjpeg-turbo
  - libpng
  - libsqlite
  - libtiff
  - libwebp-base
  - nlohmann_json
  - proj
  - pugixml
  - tbb-devel
  - xxhash
  - yaml-cpp
  - zlib
  - python>=3.10
  - pip
