# Stands in for a simulator: reads its settings, and prints a cooling body's temperature hourly.
{ setting[$1] = $3 }
END {
    if (setting["rate"] <= 0) { print "the rate must be positive" > "/dev/stderr"; exit 1 }
    excess = setting["start"] - setting["air"]
    for (hour = 0; hour < setting["hours"]; hour++)
        printf "%.10g\n", setting["air"] + excess * exp(-setting["rate"] * hour)
}
