# Tokenizers, corpora, tasks and scoring. Nothing here needs LibTorch. Includes point to the left:
#   options, split, length, sample, stratified_index
#     < formats < tokenizer < chat < shards < corpus < scoring < babi, needles < tasks < mix
baton_library(baton_data *.cc formats/*.cc tokenizer/*.cc chat/*.cc shards/*.cc corpus/*.cc
              scoring/*.cc babi/*.cc needles/*.cc tasks/*.cc
              EXCLUDE formats/decompressor.cc formats/parquet_columns.cc formats/parquet_reader.cc)
target_link_libraries(baton_data PUBLIC baton_base
                      PRIVATE nlohmann_json::nlohmann_json PkgConfig::PCRE2 PkgConfig::UTF8PROC
                      PkgConfig::simdjson)

if(BATON_PARQUET AND parquet_FOUND)
  target_sources(baton_data PRIVATE formats/parquet_columns.cc formats/parquet_reader.cc)
  target_link_libraries(baton_data PRIVATE PkgConfig::parquet)
  set_property(SOURCE formats/missing_libraries.cc APPEND PROPERTY COMPILE_DEFINITIONS BATON_PARQUET)
else()
  message(STATUS "Building without Arrow: Parquet files can't be read")
endif()

if(BATON_COMPRESSION AND compression_FOUND)
  target_sources(baton_data PRIVATE formats/decompressor.cc)
  target_link_libraries(baton_data PRIVATE PkgConfig::compression)
  set_property(SOURCE formats/missing_libraries.cc APPEND PROPERTY COMPILE_DEFINITIONS BATON_COMPRESSION)
else()
  message(STATUS "Building without libarchive, zlib or zstd: compressed data can't be read")
endif()
