add_subdirectory(fit)
add_subdirectory(octile)
add_subdirectory(octile-opt)
