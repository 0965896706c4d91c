// The vocabulary of the task `manyshot`. Words are separated by spaces, and none occurs twice.
#pragma once

#include <array>
#include <string_view>

namespace baton {

// The words of each class.
inline constexpr std::array<std::string_view, 32> kManyShotClasses = {
    "horse cow sheep goat pig donkey mule calf",
    "eagle owl hawk crow sparrow pigeon swan robin",
    "salmon trout cod tuna herring carp shark eel",
    "ant bee wasp beetle moth mosquito termite locust",
    "apple pear peach plum cherry banana mango grape",
    "carrot onion potato cabbage spinach celery radish lettuce",
    "oak pine maple birch elm willow cedar spruce",
    "tulip daisy lily orchid poppy iris lotus jasmine",
    "red blue green yellow purple pink brown gray",
    "iron copper zinc silver gold nickel tin aluminum",
    "piano violin guitar flute drum trumpet cello harp",
    "tennis soccer hockey golf rugby baseball boxing basketball",
    "shirt coat dress jacket sweater scarf skirt trousers",
    "chair sofa desk bed shelf bench stool couch",
    "hammer drill wrench chisel shovel axe pliers screwdriver",
    "car bus truck van taxi tram bicycle tractor",
    "knee elbow ankle wrist shoulder thumb neck hip",
    "mother father sister brother uncle aunt cousin niece",
    "doctor lawyer teacher nurse farmer baker dentist engineer",
    "rain snow fog hail wind thunder frost storm",
    "coffee tea juice beer wine milk soda cider",
    "anger joy fear grief envy shame pride sadness",
    "circle square triangle oval cube cone sphere cylinder",
    "sword spear rifle pistol cannon dagger arrow musket",
    "measles malaria cholera flu asthma cancer diabetes typhoid",
    "hill valley canyon cliff mountain plateau ridge glacier",
    "cotton silk wool linen nylon velvet denim satin",
    "two three four five six seven eight nine",
    "France Spain Italy Germany Poland Norway Greece Sweden",
    "Mars Venus Jupiter Saturn Neptune Uranus Pluto Mercury",
    "January February April June July August October November",
    "algebra physics biology chemistry geometry history economics geology",
};

// The labels, one for each class. They are first names, which suggest none of the classes.
inline constexpr std::string_view kManyShotLabels =
    "Adam Alice Anna Ben Carl Dan David Emma Eric Frank George Hans Helen Henry Jack James "
    "Jane Karl Kate Laura Leo Lucy Mary Max Nick Paul Peter Ruth Sam Sarah Tom Victor";

}  // namespace baton
