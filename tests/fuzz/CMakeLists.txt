# octile_fuzzer(NAME SOURCES... [MLIR] LINK LIBRARIES...): under OCTILE_FUZZ, a libFuzzer program.
# In any other build, a unit test that replays the files in corpus/NAME.
function(octile_fuzzer name)
  if(NOT OCTILE_FUZZ)
    octile_unit_test(${name} Replay.cpp SanitizerOptions.cpp ${ARGN})
    set_source_files_properties(Replay.cpp PROPERTIES SKIP_PRECOMPILE_HEADERS ON
      COMPILE_DEFINITIONS OCTILE_FUZZER=$<TARGET_PROPERTY:NAME>)
    return()
  endif()
  cmake_parse_arguments(arg "MLIR" "" "LINK" ${ARGN})
  add_executable(${name} ${arg_UNPARSED_ARGUMENTS} SanitizerOptions.cpp)
  target_link_libraries(${name} PRIVATE ${arg_LINK} -fsanitize=fuzzer)
  if(arg_MLIR)
    octile_use_mlir(${name})
  endif()
endfunction()

octile_fuzzer(manifest_fuzzer ManifestFuzzer.cpp LINK octile_manifest)
octile_fuzzer(safetensors_fuzzer SafetensorsFuzzer.cpp LINK octile_cli_support)
octile_fuzzer(spec_fuzzer SpecFuzzer.cpp MLIR LINK octile_frontend)
