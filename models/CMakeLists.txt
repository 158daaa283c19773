find_package(Eigen3 REQUIRED NO_MODULE)

# Geometry is a layer of its own, since data sets of motion use it too.
kinema_glob(geometry geometry/*.cpp)
kinema_layer(geometry ${geometry})
target_link_libraries(kinema_geometry PUBLIC kinema::engine)

kinema_glob(sources *.cpp)
list(REMOVE_ITEM sources ${geometry})
kinema_layer(models ${sources})
target_link_libraries(kinema_models PUBLIC kinema::geometry PRIVATE Eigen3::Eigen)
