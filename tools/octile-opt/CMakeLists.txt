add_executable(octile-opt Main.cpp)
target_link_libraries(octile-opt PRIVATE
  octile_back_end octile_lowering octile_manifest_builder MLIROptLib MLIRTransforms)
octile_use_mlir(octile-opt)
