add_subdirectory(octile)
add_subdirectory(octile-opt)
