octile_mlir_library(octile_sim_snippet Snippet.cpp
  LINK octile_manifest_builder octile_sim MLIRParser)

octile_unit_test(sim_tests ModelsTest.cpp ReportsTest.cpp RunsTest.cpp Sm89Test.cpp
  SyncReportsTest.cpp
  LINK octile_sim_snippet)

octile_unit_test(mutation_tests MutationTest.cpp MLIR
  LINK octile_frontend octile_lowering octile_manifest_builder octile_reference octile_sim
       octile_test_tensors)
