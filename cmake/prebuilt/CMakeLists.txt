# Stands in for the project when a wheel is packed from the build folder $OCTILE_PREBUILT.
cmake_minimum_required(VERSION 3.25)
project(octile_prebuilt LANGUAGES NONE)

file(REAL_PATH "$ENV{OCTILE_PREBUILT}" built BASE_DIRECTORY ${PROJECT_SOURCE_DIR}/../..)
install(PROGRAMS "${built}/bin/octile" DESTINATION bin COMPONENT binaries)
foreach(name IN ITEMS liboctile.so liboctile_runtime.so)
  install(PROGRAMS "${built}/lib/${name}" DESTINATION lib COMPONENT binaries)
endforeach()
install(PROGRAMS "${built}/lib/_native.abi3.so" DESTINATION lib COMPONENT python)
